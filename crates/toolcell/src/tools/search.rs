//! Ranks tools for a query, by BM25 over their names, descriptions and parameters.

use bm25::{Embedder, EmbedderBuilder, Scorer, Tokenizer};
use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};

use super::Tool;
use super::signature::{parameter_notes, parameters};

/// Words past this many characters of a query or a tool's text are not looked at.
const LONGEST: usize = 4000;

#[derive(Default)]
struct Words;

impl Tokenizer for Words {
    /// Splits text into stemmed words. Converting to snake case first splits the text at
    /// punctuation and at changes of case.
    fn tokenize(&self, text: &str) -> Vec<String> {
        let (stemmer, text) = (Stemmer::create(Algorithm::English), format!("{text:.LONGEST$}"));
        let words = text.to_snake_case();
        let words = words.split('_').filter(|word| !matches!(*word, "" | "a" | "an" | "the"));
        words.map(|word| stemmer.stem(word).into_owned()).collect()
    }
}

pub struct Index {
    embedder: Embedder<u64, Words>,
    scorer: Scorer<usize, u64>,
}

impl Index {
    pub fn new<'a>(tools: impl Iterator<Item = &'a Tool>) -> Self {
        let texts: Vec<String> = tools
            .map(|tool| {
                // The name is repeated so that its words weigh three times as much.
                let parts = [&tool.name, &tool.name, &tool.name, &tool.description].into_iter();
                let parts = parts.chain(parameters(&tool.schema).map(|(name, _)| name));
                let notes = parameter_notes(&tool.schema).map(|(_, note)| note);
                parts.map(String::as_str).chain(notes).collect::<Vec<_>>().join(" ")
            })
            .collect();
        // BM25 needs the average text length. A rough word count is close enough, and avoids
        // stemming every word twice.
        let words: usize = texts.iter().map(|text| text.split([' ', '_']).count()).sum();
        let length = words as f32 / texts.len() as f32;
        let embedder = EmbedderBuilder::with_avgdl(length).build();
        let mut scorer = Scorer::new();
        for (place, text) in texts.iter().enumerate() {
            scorer.upsert(&place, embedder.embed(text));
        }
        Self { embedder, scorer }
    }

    /// The indices of the tools that match, best first.
    pub fn search(&self, query: &str) -> Vec<usize> {
        let mut matches = self.scorer.matches(&self.embedder.embed(&format!("{query:.500}")));
        matches.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.id.cmp(&b.id)));
        matches.into_iter().map(|found| found.id).collect()
    }
}
