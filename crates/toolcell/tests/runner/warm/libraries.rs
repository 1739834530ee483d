//! The real libraries behave the same in a warm session as in a cold one.

use super::*;

const ALL: &str =
    "import pandas, seaborn, sklearn.ensemble, sklearn.cluster, matplotlib.pyplot, openpyxl";
const THREADS: &str = "import sklearn.cluster, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
pools = threadpoolctl.threadpool_info() + ThreadPoolExecutor().submit(threadpoolctl.threadpool_info).result()
print({pool['num_threads'] for pool in pools})";

/// An earlier script, a script that imports, and what that prints.
const CASES: &[(&str, &str, &str)] = &[
    (
        "import numpy, multiprocessing",
        "drawn = multiprocessing.SimpleQueue()
for _ in range(3): multiprocessing.Process(target=lambda: drawn.put(numpy.random.rand())).start()
print(len({drawn.get() for _ in range(3)}))",
        "3",
    ),
    (
        "import importlib, inspect",
        "from matplotlib import dates; from urllib import request; from PIL import ImageFile; import PIL
print(inspect.getsource(dates.DateLocator)[:5], importlib.reload(request).__name__, PIL.Image.__name__)
print(getattr(PIL, 'missing', None)); import matplotlib; matplotlib.missing",
        "class urllib.request PIL.Image\nNone",
    ),
    (
        "import logging.config; logging.config.dictConfig({'version': 1})",
        "import matplotlib.font_manager as fonts; print(fonts._log.disabled)",
        "False",
    ),
    (
        "os.environ['PYTHONTZPATH'] = '/own'",
        "import zoneinfo, sysconfig
print(zoneinfo.TZPATH, sysconfig.get_path('purelib', 'posix_user').startswith(os.environ['HOME']))",
        "('/own',) True",
    ),
    ("", "print({'numpy', 'pandas', 'sklearn', 'csv', 'tempfile'} & set(sys.modules))", "set()"),
    (
        "",
        "import matplotlib
print(hasattr(matplotlib, 'pyplot'), 'pandas' in sys.modules, 'rocket' in matplotlib.colormaps)
import seaborn; print('rocket' in matplotlib.colormaps)",
        "False False False\nTrue",
    ),
    ("os.environ['OPENPYXL_LXML'] = 'no'", "import openpyxl.styles; print(openpyxl.LXML, openpyxl.xml.lxml_env_set())", "False False"),
    ("os.environ['OMP_NUM_THREADS'] = '1'", THREADS, "{1}"),
    ("os.environ['MPLBACKEND'] = 'svg'", "import matplotlib.pyplot as p; print(p.get_backend())", "svg"),
    ("os.environ['MPLBACKEND'] = 'TkAgg'", "import matplotlib.pyplot as p; print(p.get_backend())", "agg"),
    (
        "open('matplotlibrc', 'w').write('lines.linewidth: 7')",
        "import matplotlib.pyplot as p; print(p.plot([1])[0].get_linewidth()); p.close()",
        "7.0",
    ),
    (
        "os.environ['MPLCONFIGDIR'] = 'own'; os.makedirs('own/stylelib')
open('own/stylelib/mine.mplstyle', 'w').write('font.size: 3')",
        "import matplotlib, matplotlib.pyplot as p; p.style.use('mine')
print(p.rcParams['font.size'], matplotlib.get_cachedir() == os.path.abspath('own'))",
        "3.0 True",
    ),
    (
        "import importlib.util, shutil; os.mkdir(own := os.path.expanduser('~/.fonts'))
data = importlib.util.find_spec('matplotlib').submodule_search_locations[0] + '/mpl-data'
shutil.copy(data + '/fonts/ttf/cmr10.ttf', own)",
        "from matplotlib.font_manager import fontManager
print(sum(font.fname.startswith(own) for font in fontManager.ttflist) > 0)",
        "True",
    ),
    (
        "os.environ.update(SKLEARN_WORKING_MEMORY='5', PANDAS_FUTURE_INFER_STRING='0')",
        "import sklearn, pandas; print(sklearn.get_config()['working_memory'], pandas.Series(['a']).dtype)",
        "5 object",
    ),
    (
        "",
        "import joblib, sklearn.ensemble as e
print(joblib.effective_n_jobs(2), joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(n) for n in (-1, 2)))
print(e.RandomForestClassifier(3, n_jobs=2, random_state=0).fit([[0], [1]] * 5, [0, 1] * 5).predict([[1]]))",
        "1 [1, 2]\n[1]",
    ),
    (
        "",
        "import pandas, pickle, matplotlib.pyplot as p
frame = pickle.loads(pickle.dumps(pandas.DataFrame({'a': [1, 2], 'b': ['x', 'y']})))
frame.to_excel('a.xlsx'); frame.plot(); p.savefig('a.png'); print(pandas.read_excel('a.xlsx').a.sum())",
        "3",
    ),
];

async fn warm_runtime(cache: &TempDir) -> Runtime {
    let cache_folder = Some(cache.path().into());
    let runtime = Runtime::new(Settings { warm_imports: true, cache_folder, ..settings() });
    session(&runtime).ok(ALL).await;
    bounded(runtime.warmed()).await;
    runtime
}

#[tokio::test]
async fn only_time_tells_a_warm_session_from_a_cold_one() {
    let cache = tempfile::tempdir().unwrap();
    let warm = warm_runtime(&cache).await;
    let cold = Runtime::new(Settings { warm_imports: false, ..warm.settings().clone() });
    let count_imports = "import sys; loaded = []
sys.addaudithook(lambda event, arguments: event == 'exec' and loaded.append(arguments))";
    let executed = session(&warm).ok(&format!("{count_imports}\n{ALL}\nprint(len(loaded))")).await;
    assert_eq!(executed, "1\n", "no module is executed, but only the script's last line");

    for (earlier, script, expected) in CASES {
        let play = async |runtime| {
            let session = session(runtime);
            session.ok(&format!("import os, sys\n{earlier}")).await;
            let result = session.run(script).await;
            (result.stdout, result.stderr)
        };
        let (in_warm, in_cold) = tokio::join!(play(&warm), play(&cold));
        assert_eq!(in_warm.0.trim(), *expected, "{script}\n{}", in_warm.1);
        assert_eq!(in_warm, in_cold, "{script}");
    }

    let own = "import scipy.stats, random, tempfile, multiprocessing, matplotlib, uuid, os
print(scipy.stats.norm.rvs(), random.random(), uuid.uuid4(), multiprocessing.current_process().authkey.hex())
folders = tempfile.gettempdir(), matplotlib.get_cachedir(), matplotlib.get_configdir()
assert all(folder.startswith(os.environ['HOME']) for folder in folders); print(*folders)
import numpy; print(numpy.random.rand())";
    let (one, other) = (session(&warm).ok(own).await, session(&warm).ok(own).await);
    assert!(
        one.split_whitespace().zip(other.split_whitespace()).all(|(a, b)| a != b),
        "{one}{other}"
    );
}

#[tokio::test]
async fn the_font_list_is_built_once_also_without_warm_imports() {
    let cache = tempfile::tempdir().unwrap();
    let script = "import logging; logging.basicConfig(level='INFO'); import matplotlib.pyplot";
    for is_built in [true, false] {
        let session =
            Session::with(Settings { cache_folder: Some(cache.path().into()), ..settings() });
        assert_eq!(
            session.run(script).await.stderr.contains("generated new fontManager"),
            is_built
        );
        bounded(session.runtime.warmed()).await;
    }
}

#[tokio::test]
async fn warming_leaves_no_trace_in_a_preloaded_library() {
    let cache = tempfile::tempdir().unwrap();
    let (cache_folder, preload) = (Some(cache.path().into()), vec!["matplotlib".into()]);
    let runtime =
        Runtime::new(Settings { warm_imports: true, cache_folder, preload, ..settings() });
    session(&runtime).ok("import seaborn").await;
    bounded(runtime.warmed()).await;
    let script = "import matplotlib, os
print(matplotlib.get_cachedir().startswith(os.environ['HOME']), 'rocket' in matplotlib.colormaps)";
    assert_eq!(session(&runtime).ok(script).await, "True False\n");
}
