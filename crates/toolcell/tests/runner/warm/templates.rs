//! When a session is warm, and what a warm template must not carry.

use std::time::Duration;

use toolcell::{Outcome, RunnerOptions, Sandbox, State, Workspace};
use toolcell_protocol::FromInterpreter;

use super::*;

#[tokio::test]
async fn a_library_that_a_script_has_imported_is_warm_for_later_sessions_and_later_runtimes() {
    let venv = Venv::new();
    venv.install("seaborn", "");
    venv.install("own", "");
    let runtime = Runtime::new(venv.settings());
    bounded(runtime.start()).await.unwrap();
    let (first, made_early) = (session(&runtime), session(&runtime));
    assert!(!finds_warm(&first, "seaborn").await && !finds_warm(&first, "own").await);
    bounded(runtime.warmed()).await;

    made_early.ok("import sys; assert 'seaborn' not in sys.modules; x = 1").await;
    assert_eq!(made_early.abort_after("import seaborn").await.state, State::RolledBack);
    made_early.ok("assert 'seaborn' not in sys.modules").await;
    assert!(finds_warm(&made_early, "seaborn").await);
    assert!(!finds_warm(&made_early, "own").await, "only well-known libraries are warmed");
    first.ok("import seaborn").await;

    let next = Runtime::new(Settings { spares: 0, ..venv.settings() });
    bounded(next.start()).await.unwrap();
    bounded(next.warmed()).await;
    assert!(finds_warm(&session(&next), "seaborn").await);
    let off = venv.warm(Settings { warm_imports: false, ..venv.settings() }, "seaborn").await;
    assert!(!finds_warm(&session(&off), "seaborn").await);
}

#[tokio::test]
async fn a_runtime_whose_scripts_import_no_such_library_keeps_its_template_and_writes_nothing() {
    let venv = Venv::new();
    venv.install("seaborn", "");
    let runtime = Runtime::new(venv.settings());
    let forged = forged(["own", "seaborn.evil", "../x"].map(FromInterpreter::Imported));
    let template =
        session(&runtime).number(&format!("os.write(200, {forged}) and os.getppid()")).await;
    bounded(runtime.warmed()).await;
    assert_eq!(session(&runtime).number("os.getppid()").await, template);
    assert!(!venv.path("cache").exists());
}

#[tokio::test]
async fn the_remembered_list_changes_only_speed() {
    let venv = Venv::new();
    venv.install("seaborn", "");
    venv.warm(venv.settings(), "seaborn").await.close().await;
    let list = fs::read_dir(venv.path("cache")).unwrap().next().unwrap().unwrap().path();
    let expired = br#"{"seaborn": 19000}"#;
    for contents in [&b""[..], b"\xff{", b"[1]", br#"{"os; x": 99999999999}"#, expired] {
        fs::write(&list, contents).unwrap();
        let runtime = venv.warm(venv.settings(), "os").await;
        assert!(!finds_warm(&session(&runtime), "seaborn").await);
        bounded(runtime.warmed()).await;
        assert!(finds_warm(&session(&runtime), "seaborn").await);
        runtime.close().await;
    }
    let unwritable = Settings { cache_folder: Some(list.join("below-a-file")), ..venv.settings() };
    assert!(finds_warm(&session(&venv.warm(unwritable, "seaborn").await), "seaborn").await);
}

#[tokio::test]
async fn an_import_in_the_template_finds_nothing_of_the_hosts() {
    let venv = Venv::new();
    fs::write(venv.path("secret"), "hush").unwrap();
    let probe = format!(
        "FOUND = sorted(os.environ), os.listdir(), os.listdir(os.environ['HOME'])\n\
         try: FOUND += (open({:?}).read(),)\nexcept PermissionError: pass",
        venv.path("secret")
    );
    venv.install("seaborn", &probe);
    let script = "import seaborn; print(seaborn.FOUND)";
    let runtime = Runtime::new(venv.settings());
    let cold = session(&runtime).ok(script).await;
    bounded(runtime.warmed()).await;
    let warm = session(&runtime);
    assert!(warm.ok(script).await == cold && finds_warm(&warm, "seaborn").await);
    assert!(cold.ends_with("[], [])\n") && !cold.contains("CARGO"), "{cold}");
}

#[tokio::test]
async fn what_an_import_does_to_the_process_happens_at_the_sessions_own_import() {
    let venv = Venv::new();
    venv.install("helper", "os.environ.setdefault('SET_BY_HELPER', '1')");
    let code = "import helper, warnings, calendar\nwarnings.simplefilter('error', BytesWarning)\n\
                warnings.warn('a word from the library')\nOWN = os.path.expanduser('~/.own')";
    venv.install("seaborn", code);
    let runtime = Runtime::new(venv.settings());
    let script = "import os, sys, warnings, importlib.util
def state(): print('helper' in sys.modules, os.getenv('SET_BY_HELPER'), warnings.filters[0])
warnings.simplefilter('ignore', BytesWarning)
print(importlib.util.find_spec('seaborn').origin); state()
import seaborn; state()
print(seaborn.OWN == os.environ['HOME'] + '/.own', type(seaborn.__spec__.loader), seaborn.__doc__)";
    let cold = session(&runtime).run(script).await;
    bounded(runtime.warmed()).await;
    let warm = session(&runtime);
    let result = warm.run(script).await;
    assert_contains(&cold.stderr, "a word from the library");
    assert_eq!((result.stdout, result.stderr), (cold.stdout, cold.stderr));
    assert!(finds_warm(&warm, "seaborn").await);
}

#[tokio::test]
async fn a_workspace_module_wins_over_a_warm_one() {
    let venv = Venv::new();
    venv.install("openpyxl", "import calendar");
    venv.install("seaborn", "");
    let session = session(&venv.warm(venv.settings(), "seaborn, openpyxl").await);
    session.ok("for name in 'seaborn', 'calendar': open(name + '.py', 'w').write('OWN = 1')").await;
    assert!(finds_warm(&session, "openpyxl").await);
    assert_eq!(
        session.ok("import seaborn, calendar; print(seaborn.OWN, calendar.OWN)").await,
        "1 1\n"
    );
}

#[tokio::test]
async fn a_variable_that_a_warm_library_has_read_gets_a_cold_import_or_else_a_notice() {
    let venv = Venv::new();
    venv.install("openpyxl", "LXML = os.getenv('OPENPYXL_LXML')");
    venv.install("seaborn", "import openpyxl");
    let runtime = venv.warm(venv.settings(), "seaborn").await;
    let set = "import os; os.environ['OPENPYXL_LXML'] = 'no'";
    let (direct, through_another) = (
        format!("{set}; import openpyxl; print(openpyxl.LXML)"),
        format!("{set}; import seaborn; print(seaborn.openpyxl.LXML)"),
    );
    assert_eq!(session(&runtime).ok(&through_another).await, "no\n");
    let late = [session(&runtime), session(&runtime)];
    for session in &late {
        session.ok("pass").await;
    }
    let result = late[0].run(&direct).await;
    assert_eq!((&*result.stdout, &*result.stderr), ("no\n", ""));
    let notice = late[1].run(&through_another).await.stderr;
    assert_contains(&notice, "OPENPYXL_LXML may have no effect");

    let env = [("OPENPYXL_LXML".into(), "given".into())].into();
    let given = session(&venv.warm(Settings { env, ..venv.settings() }, "openpyxl").await);
    assert!(finds_warm(&given, "openpyxl").await);
    assert_eq!(given.ok("import openpyxl; print(openpyxl.LXML)").await, "given\n");
}

#[tokio::test]
async fn new_sessions_see_an_upgrade_and_a_venv_that_was_made_again() {
    let venv = Venv::new();
    venv.install("seaborn", "VERSION = 1");
    let runtime = venv.warm(venv.settings(), "seaborn").await;
    let old = session(&runtime);
    old.ok("import seaborn").await;
    for version in 2..=4 {
        let made_before = session(&runtime);
        let code = format!("VERSION = {version}{}", " ".repeat(version as usize));
        match version {
            2 => venv.install("seaborn", &code),
            3 => fs::write(venv.packages().join("seaborn/__init__.py"), [STAND_IN, &code].concat())
                .unwrap(),
            _ => {
                venv.make();
                venv.install("seaborn", &code);
            }
        }
        assert_eq!(made_before.number("__import__('seaborn').VERSION").await, version);
        bounded(runtime.warmed()).await;
        let warm = session(&runtime);
        assert_eq!(warm.number("__import__('seaborn').VERSION").await, version);
        assert!(finds_warm(&warm, "seaborn").await);
    }
    assert_eq!(old.number("seaborn.VERSION").await, 1);
}

#[tokio::test]
async fn a_library_that_cannot_be_warmed_stays_cold_and_costs_no_other() {
    for fault in [
        "raise ImportError",
        "os._exit(1)",
        "import time; time.sleep(60)",
        "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "FILE = open(__file__)",
        "HELD = b'x' * (150 << 20)",
    ] {
        let venv = Venv::new();
        // Only the template imports in a thread.
        let in_template =
            "import threading\nif threading.current_thread() is not threading.main_thread():";
        venv.install("seaborn", &format!("{in_template} {fault}"));
        venv.install("openpyxl", "");
        let start_timeout = Duration::from_secs(3);
        let settings =
            Settings { start_timeout, total_memory_limit: Some(1 << 30), ..venv.settings() };
        let session = session(&venv.warm(settings, "seaborn, openpyxl").await);
        assert!(!finds_warm(&session, "seaborn").await, "{fault}");
        assert!(finds_warm(&session, "openpyxl").await, "{fault}");
    }
}

#[tokio::test]
async fn no_code_that_a_script_can_write_is_imported_in_a_template() {
    let venv = Venv::new();
    fs::create_dir_all(venv.path("project/extra")).unwrap();
    fs::write(venv.packages().join("project.pth"), venv.path("project").to_str().unwrap()).unwrap();
    fs::write(venv.path("project/extra/__init__.py"), STAND_IN).unwrap();
    venv.install("seaborn", "try: import extra\nexcept ImportError: pass");
    let (allow_read, allow_write) = (vec![venv.path("project")], vec![venv.path("project/extra")]);
    let sandbox = Some(Sandbox { allow_read, allow_write, ..Sandbox::default() });
    let runtime = venv.warm(Settings { sandbox, ..venv.settings() }, "seaborn").await;
    assert!(!finds_warm(&session(&runtime), "extra").await);

    let workspace = Some(Workspace::at(venv.packages().join("seaborn")).unwrap());
    let options = RunnerOptions { workspace, ..RunnerOptions::default() };
    let refused = bounded(runtime.runner_with(Functions::new(), options).unwrap().exec("1")).await;
    assert_contains(&refused.stderr, "Python loads code from");
}

#[tokio::test]
async fn warm_memory_counts_for_the_runtime_but_not_for_a_session() {
    let venv = Venv::new();
    venv.install("seaborn", "HELD = b'x' * (50 << 20)");
    let hold = |mib| format!("import time; held = b'x' * ({mib} << 20); time.sleep(1)");
    let limited = Settings { memory_limit: 99 << 20, ..venv.settings() };
    session(&venv.warm(limited, "seaborn").await).ok(&hold(50)).await;

    let total = Settings { total_memory_limit: Some(600 << 20), ..venv.settings() };
    let cold = Session::with(Settings { warm_imports: false, ..total.clone() });
    cold.ok(&hold(565)).await;
    cold.runtime.close().await;
    let result = session(&venv.warm(total, "seaborn").await).run(&hold(565)).await;
    assert_eq!(result.outcome, Outcome::Crashed);
    assert_contains(&result.stderr, "all runners together");
}

#[tokio::test]
async fn a_preload_is_there_from_the_start_beside_warm_imports() {
    let venv = Venv::new();
    venv.install("own", "");
    venv.install("seaborn", "import own");
    let settings = Settings { preload: vec!["own".into()], ..venv.settings() };
    let session = session(&venv.warm(settings, "seaborn").await);
    session.ok("import sys; assert 'own' in sys.modules and 'seaborn' not in sys.modules").await;
    assert!(finds_warm(&session, "own").await && finds_warm(&session, "seaborn").await);
}

#[tokio::test]
async fn a_warm_template_that_dies_is_replaced_and_one_that_hangs_ends_with_its_runtime() {
    let venv = Venv::new();
    venv.install("seaborn", "");
    let runtime = venv.warm(venv.settings(), "seaborn").await;
    let warm = session(&runtime);
    let (template, interpreter) =
        (warm.number("os.getppid()").await, warm.number("os.getpid()").await);
    kill(template);
    gone(&[interpreter]).await;
    session(&runtime).ok("import seaborn").await;
    bounded(runtime.warmed()).await;
    assert!(finds_warm(&session(&runtime), "seaborn").await);

    fs::create_dir(venv.path("told")).unwrap();
    let told = venv.path("told/pid");
    let hang = format!(
        "import threading, time\nif threading.current_thread() is not threading.main_thread():\n    \
         print(PID, file=open({told:?}, 'w')); time.sleep(100)"
    );
    venv.install("openpyxl", &hang);
    let sandbox = Some(Sandbox { allow_write: vec![venv.path("told")], ..Sandbox::default() });
    let waiting = Session::with(Settings { sandbox, ..venv.settings() });
    waiting.ok("import openpyxl").await;
    let pid = || fs::read_to_string(&told).ok()?.trim().parse().ok();
    eventually(|| pid().is_some()).await;
    waiting.sibling().ok("import openpyxl").await;
    bounded(waiting.runtime.close()).await;
    gone(&[pid().unwrap()]).await;
}
