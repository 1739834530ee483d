use serde_json::Value;
use toolcell::Settings;

use crate::support::*;

async fn run_cases(settings: Settings) {
    let file: Value = serde_json::from_str(include_str!("../fixtures/scripts.json")).unwrap();
    let first = Session::with(settings);
    for case in file["cases"].as_array().unwrap() {
        let (session, mut last) = (first.sibling(), None);
        for script in case["scripts"].as_array().unwrap() {
            last = Some(session.run(script.as_str().unwrap()).await);
        }
        let (result, name, expect) = (last.unwrap(), &case["name"], &case["expect"]);
        assert_eq!(expect["return_code"], result.return_code, "{name}: {}", result.stderr);
        assert!(expect.get("stdout").is_none_or(|whole| *whole == result.stdout), "{name}");
        for (key, text) in
            [("stdout_contains", &result.stdout), ("stderr_contains", &result.stderr)]
        {
            for part in expect[key].as_array().unwrap() {
                assert!(
                    text.contains(part.as_str().unwrap()),
                    "{name}: {part} is not in {text:.2000}"
                );
            }
        }
    }
    first.runtime.close().await;
}

#[tokio::test]
async fn every_case_passes_with_the_defaults() {
    run_cases(Settings { spares: 2, ..settings() }).await;
}

#[tokio::test]
async fn every_case_passes_from_a_cold_template_without_sandbox_or_rollback() {
    run_cases(Settings { sandbox: None, rollback: false, ..settings() }).await;
}
