//! An import finds what is on disk now.

use crate::support::*;

/// Each module that it writes prints its name when it is loaded.
const WRITE: &str = "import importlib, os, pickle, sys
def write(path, text=''):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    with open(path, 'w') as file: file.write(f'{text}\\nprint(__name__, end=\" \")')";

/// Runs scripts in one session, and compares what each prints.
async fn play(steps: &[(&str, &str)]) -> Session {
    let session = Session::new();
    session.ok(WRITE).await;
    for (code, printed) in steps {
        assert_eq!(session.ok(code).await.trim(), *printed, "{code}");
    }
    session
}

#[tokio::test]
async fn a_rewritten_module_is_loaded_again_by_an_import_and_by_nothing_else() {
    play(&[
        ("write('rates.py', 'VAT = 19'); import rates", "rates"),
        ("write('rates.py', 'VAT = 21'); print(rates.VAT)", "19"),
        ("print(rates.VAT)", "19"),
        ("import rates; print(rates.VAT)", "rates 21"),
        ("write('rates.py', 'VAT = 21'); import rates", ""),
        ("for n in 1, 2: write('rates.py', f'VAT = {n}'); from rates import VAT; print(VAT, end=' ')", "rates 1 rates 2"),
        ("write('rates.py', 'VAT = 3'); print(importlib.import_module('rates').VAT)", "rates 3"),
        ("os.system('echo VAT = 4 >rates.py'); import rates; print(rates.VAT)", "4"),
        ("write('rates.py', 'VAT = 5'); print(importlib.reload(rates).VAT); import rates", "rates 5"),
        ("write('rates.py', 'VAT = 6'); from rates import VAT; importlib.reload(rates)", "rates rates"),
        ("os.remove('rates.py')\ntry: import rates\nexcept ImportError: print('gone')", "gone"),
    ])
    .await;
}

#[tokio::test]
async fn existing_objects_keep_the_old_code() {
    let module = "write('shop.py', f'RATE = {n}\\nclass Item:\\n def price(self): return RATE')";
    play(&[
        (&format!("n = 1; {module}; import shop; old = shop.Item()"), "shop"),
        (&format!("n = 2; {module}; print(pickle.loads(pickle.dumps(old)).price())"), "1"),
        ("import shop; print(old.price(), shop.Item().price())", "shop 1 2"),
    ])
    .await;
}

#[tokio::test]
async fn a_module_is_loaded_again_if_what_it_imports_has_changed_and_others_are_not() {
    play(&[
        ("write('base.py', 'N = 1'); write('mid.py', 'from base import N'); write('other.py')", ""),
        ("write('top.py', 'import other, mid; N = mid.N'); import top", "other base mid top"),
        ("write('base.py', 'N = 2'); import other", ""),
        ("import top; print(top.N)", "base mid top 2"),
        ("write('base.py', 'N = 3'); import base", "base"),
        ("import top; print(top.N)", "mid top 3"),
        ("write('a.py', 'import b'); write('b.py', 'import a'); import a", "b a"),
        ("import a, b; write('b.py', 'import a # new'); import a", "b a"),
    ])
    .await;
}

#[tokio::test]
async fn a_package_reloads_only_its_parts_that_changed() {
    play(&[
        ("write('kit/__init__.py'); write('kit/a.py', 'N = 1'); write('kit/b.py', 'from .a import N')", ""),
        ("write('kit/c.py'); from kit import b, c", "kit kit.a kit.b kit.c"),
        ("write('kit/a.py', 'N = 2'); from kit import b, c; print(b.N)", "kit.a kit.b 2"),
        ("write('kit/a.py', 'N = 3'); import kit.a; print(kit.a.N)", "kit.a kit.b 3"),
        ("write('kit/a.py', 'N = 4'); import kit; print(kit.a.N, kit.b.N)", "kit.a kit.b 4 4"),
        ("write('kit/__init__.py', '# new'); import kit.c; kit.c, kit.a", "kit kit.b"),
        ("write('plain/m.py', 'N = 1'); from plain import m", "plain.m"),
        ("write('plain/m.py', 'N = 2'); from plain import m; print(m.N)", "plain.m 2"),
    ])
    .await;
}

#[tokio::test]
async fn a_package_with_native_code_is_never_loaded_twice() {
    let copy = "import glob, numpy, shutil
[native] = glob.glob(numpy.__path__[0] + '/fft/_pocketfft_umath.*.so')
write('kit/__init__.py', 'from . import _pocketfft_umath'); shutil.copy(native, 'kit'); import kit";
    play(&[(copy, "kit"), ("write('kit/__init__.py'); import kit", "")]).await;
}

#[tokio::test]
async fn a_module_that_is_made_after_a_failed_import_is_found() {
    // The folder's time is put back, as if the file came within the same tick of the clock.
    let attempt = "def attempt(folder, name):
    try: __import__(name)
    except ImportError: pass
    before = os.path.isdir(folder) and os.stat(folder).st_mtime_ns
    write(f'{folder}/{name.split(\".\")[-1]}.py')
    if before: os.utime(folder, ns=(before, before))
    __import__(name)";
    play(&[
        (attempt, ""),
        ("attempt('.', 'late')", "late"),
        ("write('kit/__init__.py'); attempt('kit', 'kit.late')", "kit kit.late"),
        ("sys.path.append('lib'); attempt('lib', 'in_lib')", "in_lib"),
        (
            "sys.path.append(os.environ['TMPDIR'] + '/site'); attempt(sys.path[-1], 'outside')",
            "outside",
        ),
    ])
    .await;
}

#[tokio::test]
async fn an_error_in_a_reloaded_module_has_pythons_own_traceback_and_can_be_mended() {
    let session = play(&[("write('job.py'); import job", "job")]).await;
    for (text, error) in [("1 / 0", "ZeroDivisionError"), ("def (", "SyntaxError")] {
        let stderr = session.raises(&format!("write('job.py', '{text}')\nimport job")).await;
        assert_contains(&stderr, "/job.py\", line 1");
        assert_contains(&stderr, error);
        assert!(!stderr.contains("<toolcell") && !stderr.contains("importlib"), "{stderr}");
    }
    assert_eq!(session.ok("write('job.py'); import job").await, "job ");
}
