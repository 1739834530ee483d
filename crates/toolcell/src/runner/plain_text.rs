//! Turns one output stream into text for a model: without terminal escapes, and with progress bars
//! folded.
//!
//! A terminal overwrites a line that ends in a bare carriage return. But such lines can also be
//! data, as in an old CSV file or a mail, so they are kept as lines. Only a long run of them is
//! folded, which means that a count replaces the middle of the run.

use std::collections::VecDeque;
use std::mem;

use super::output::incomplete_utf8_len;

/// An unfinished line of more than this many bytes is passed on in pieces, to bound memory.
const LONGEST_LINE: usize = 1 << 16;
/// A run of up to this many lines that end in a carriage return is shown whole.
const LONGEST_RUN: usize = 10;
/// How many lines a folded run keeps at each end.
const ENDS: usize = 2;

#[derive(Default)]
pub struct PlainText {
    /// The unfinished line.
    line: Vec<u8>,
    /// The number of lines in the current run of lines that end in a carriage return, and the
    /// latest of those lines, which are held back until the run ends.
    run: (usize, VecDeque<String>),
    is_mid_line: bool,
    pub has_folded: bool,
}

impl PlainText {
    /// Returns the text that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let had = self.line.len();
        self.line.extend(bytes);
        // Carriage returns at the very end are held back, because a line feed may follow and make
        // them part of one line ending.
        let undecided = bytes.iter().rev().take_while(|byte| **byte == b'\r').count();
        let ends = bytes[..bytes.len() - undecided].iter().rposition(|byte| b"\r\n".contains(byte));
        let whole = match ends {
            Some(last) => had + last + 1,
            None if self.line.len() <= LONGEST_LINE => return String::new(),
            None => self.line.len() - incomplete_utf8_len(&self.line),
        };
        let rest = self.line.split_off(whole);
        let whole = mem::replace(&mut self.line, rest);
        self.convert(&whole)
    }

    /// Returns all that is held back, and ends its last line.
    pub fn flush(&mut self) -> String {
        let mut line = mem::take(&mut self.line);
        if !line.is_empty() || self.is_mid_line {
            line.push(b'\n');
        }
        let mut text = self.convert(&line);
        self.end_run(&mut text);
        text
    }

    fn convert(&mut self, bytes: &[u8]) -> String {
        let raw = String::from_utf8_lossy(bytes);
        let mut text = String::new();
        if self.run.0 == 0 && !raw.contains(['\r', '\x1b', '\x08', '\0']) {
            text = raw.into_owned();
        } else {
            raw.split_inclusive('\n').for_each(|line| self.convert_line(line, &mut text));
        }
        self.is_mid_line = text.chars().last().map_or(self.is_mid_line, |last| last != '\n');
        text
    }

    fn convert_line(&mut self, line: &str, text: &mut String) {
        let strip = |part| anstream::adapter::strip_str(part).to_string();
        let (line, end) = match line.strip_suffix('\n') {
            Some(line) => (line.trim_end_matches('\r'), "\n"),
            None => (line, ""),
        };
        let (run, last) = line.rsplit_once('\r').unwrap_or(("", line));
        for part in run.split('\r').map(strip).filter(|part| !part.trim().is_empty()) {
            self.add_to_run(part + "\n", text);
        }
        if !(last.is_empty() && end.is_empty()) {
            self.end_run(text);
            text.extend([&strip(last), end]);
        }
    }

    fn add_to_run(&mut self, line: String, text: &mut String) {
        let (count, held) = &mut self.run;
        *count += 1;
        if *count <= ENDS {
            return text.push_str(&line);
        }
        held.push_back(line);
        if *count > LONGEST_RUN {
            held.drain(..held.len() - ENDS);
        }
    }

    fn end_run(&mut self, text: &mut String) {
        let (count, held) = mem::take(&mut self.run);
        if count > LONGEST_RUN {
            self.has_folded = true;
            *text += &format!("[... {} more lines that end in \\r ...]\n", count - 2 * ENDS);
        }
        text.extend(held);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Converts `stream`, and asserts that the text is the same for several sizes of read.
    fn plain(stream: &str) -> String {
        let in_reads_of = |size| {
            let mut plain = PlainText::default();
            String::from_iter(stream.as_bytes().chunks(size).map(|read| plain.push(read)))
                + &plain.flush()
        };
        let whole = in_reads_of(stream.len());
        (1..8).for_each(|size| assert_eq!(in_reads_of(size), whole, "in reads of {size}"));
        whole
    }

    #[test]
    fn a_bare_carriage_return_ends_a_line_and_one_before_a_line_feed_is_a_part_of_that() {
        assert_eq!(plain("Do not ship order 12.\rThanks"), "Do not ship order 12.\nThanks\n");
        assert_eq!(plain("a\r\nb\r\r\n\r\nç\r"), "a\nb\n\nç\n");
        assert_eq!(plain("\r\x1b[1m1%\x1b[0m\r   \r2%\ndone\n"), "1%\n2%\ndone\n");
    }

    #[test]
    fn only_a_run_of_over_ten_is_folded() {
        let run = |lines, end| String::from_iter((1..=lines).map(|n| format!("{n}{end}")));
        assert_eq!(
            plain(&(run(10, '\r') + "end\n").repeat(2)),
            (run(10, '\n') + "end\n").repeat(2)
        );
        assert_eq!(
            plain(&(run(11, '\r') + "end")),
            "1\n2\n[... 7 more lines that end in \\r ...]\n10\n11\nend\n"
        );
    }

    #[test]
    fn a_stream_without_line_feeds_is_held_only_in_part() {
        for piece in ["x", "\r", "frame\r", "\rframe"] {
            let mut plain = PlainText::default();
            (0..200_000).for_each(|_| drop(plain.push(piece.as_bytes())));
            assert!(plain.line.len() <= LONGEST_LINE && plain.run.1.len() <= LONGEST_RUN);
        }
    }
}
