//! pyplot's state from script to script.

use toolcell::Settings;

use crate::support::*;

/// `colours(path)` tells which of a red and a blue line a saved chart has.
const SETUP: &str = "import os, PIL.Image, matplotlib.pyplot as plt
def colours(path):
    found = {colour for _, colour in PIL.Image.open(path).convert('RGB').getcolors(1 << 24)}
    print(*(name for name, rgb in [('red', (255, 0, 0)), ('blue', (0, 0, 255))] if rgb in found))";

async fn session() -> Session {
    let session =
        Session::with(Settings { preload: vec!["matplotlib.pyplot".into()], ..settings() });
    session.ok(SETUP).await;
    session
}

#[tokio::test]
async fn no_figure_is_carried_into_the_next_script_however_its_own_ended() {
    let session = session().await;
    for ending in ["plt.savefig('a.png')", "", "1 / 0", "while True: pass"] {
        bounded(
            session.limited(&format!("plt.plot([1, 2], 'r'); plt.title('Rain')\n{ending}"), 1500),
        )
        .await;
        let next = "plt.plot([2, 1], 'b'); plt.savefig('b.png'); colours('b.png'); print(plt.gca().get_title())";
        assert_eq!(session.ok(next).await, "blue\n\n", "{ending}");
    }
}

#[tokio::test]
async fn a_figure_is_shown_at_the_end_of_a_script_that_succeeded_unless_it_was_saved_or_shown() {
    let session = session().await;
    for (code, images) in [
        ("plt.plot([1, 2])", 1),
        ("plt.show()", 0),
        ("figure, axes = plt.subplots(); axes.bar(['a'], [1]); plt.figure(); plt.plot([1])", 2),
        ("display(figure)", 1),
        ("plt.plot([1, 2]); exit(0)", 1),
        ("plt.plot([1, 2]); await echo()", 1),
        ("plt.plot([1, 2]); display(plt.gcf())", 1),
        ("plt.plot([1, 2]); display(plt.gcf()); plt.title('More')", 2),
        ("plt.plot([1, 2]); plt.gcf().canvas.draw()", 1),
        ("plt.plot([1, 2]); plt.savefig('a.pdf')", 0),
        ("plt.plot([1, 2]); plt.close()", 0),
        ("plt.plot([1, 2]); 1 / 0", 0),
        ("plt.figure(figsize=(9, 9)); plt.subplots(); plt.plot([1])", 1),
    ] {
        assert_eq!(session.run(code).await.images.len(), images, "{code}");
    }
    let result = session.run(r"plt.title(r'$\frac$'); plt.figure(); plt.plot([1])").await;
    assert_eq!((result.return_code, result.images.len()), (0, 1));
    assert_contains(&result.stderr, "1 open figure(s) could not be shown");
}

#[tokio::test]
async fn savefig_with_no_open_figure_saves_the_last_one_closed_and_never_a_blank() {
    let session = session().await;
    assert_contains(&session.raises("plt.savefig('none.png')").await, "nothing is drawn");
    for (scripts, colour) in [
        (&["plt.plot([1, 2], 'r'); plt.show(); plt.savefig('a.png')"][..], "red\n"),
        (&["plt.plot([1, 2], 'b')", "plt.savefig('a.png')"], "blue\n"),
        (
            &["plt.plot([1, 2], 'r'); plt.show(); plt.tight_layout(); plt.gcf().savefig('a.png')"],
            "red\n",
        ),
        (
            &[
                "_, axes = plt.subplots(); axes.plot([1, 2], 'r')",
                "axes.plot([2, 1], 'b'); plt.savefig('a.png')",
            ],
            "red blue\n",
        ),
        (&["plt.bar([], []); plt.savefig('a.png')"], "\n"),
    ] {
        for script in scripts {
            session.ok(script).await;
        }
        assert_eq!(session.ok("colours('a.png')").await, colour, "{scripts:?}");
    }
    for mistake in ["plt.show(); plt.title('Late')", "plt.show(); plt.figure(1)", "plt.close()"] {
        let code = format!("plt.plot([1, 2]); {mistake}; plt.savefig('none.png')");
        assert_contains(&session.raises(&code).await, "nothing is drawn");
    }
    session.ok("plt.plot([1, 2])").await;
    assert_contains(&session.run("plt.savefig('a.png')").await.stderr, "an earlier script's");
    assert_contains(&session.run("plt.show()").await.stderr, "No figure is open");
    assert!(session.runner.workspace().read("none.png").is_err());
}
