//! The host compiles what scripts import from a venv that has no bytecode.

use toolcell_protocol::FromInterpreter;

use super::*;

#[tokio::test]
async fn only_installed_files_that_a_script_has_imported_are_compiled() {
    let venv = Venv::new();
    ["used", "unused"].into_iter().for_each(|package| venv.install(package, ""));
    fs::write(venv.path("secret.py"), "KEY = 'hush'").unwrap();
    std::os::unix::fs::symlink(venv.path("secret.py"), venv.packages().join("link.py")).unwrap();
    let session = Session::with(venv.settings());
    let workspace = session.runner.workspace().path().to_owned();
    let named =
        [venv.path("secret.py"), workspace.join("link.py"), venv.packages().join("link.py")];
    let reports =
        forged(named.iter().map(|path| FromInterpreter::Compiled(path.to_str().unwrap())));
    let link = format!("os.symlink({:?}, 'link.py')", venv.path("secret.py"));
    session.ok(&format!("import os, used; {link}; os.write(200, {reports})")).await;
    bounded(session.runtime.warmed()).await;

    let has_bytecode = |folder: PathBuf| folder.join("__pycache__").exists();
    assert!(has_bytecode(venv.packages().join("used")));
    let others = [venv.packages().join("unused"), venv.packages(), venv.path(""), workspace];
    assert!(!others.into_iter().any(has_bytecode));
    let watched =
        "import sys; sys.addaudithook(lambda event, _: event == 'compile' and print(event))";
    assert_eq!(session.sibling().ok(&format!("{watched}\nimport used")).await, "");
}

#[tokio::test]
async fn a_library_that_only_a_warm_template_imports_is_compiled_too() {
    let venv = Venv::new();
    venv.install("seaborn", "");
    venv.warm(venv.settings(), "seaborn").await.close().await;
    venv.install("seaborn", "");
    venv.warm(venv.settings(), "os").await;
    assert!(venv.packages().join("seaborn/__pycache__").exists());
}
