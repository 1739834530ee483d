//! The libraries that a warm template may import ahead of time.
//!
//! Only these modules are ever imported for a script's sake. Any other could start threads or change
//! another library, and one session would then decide what is in another's interpreter. A library that
//! reads variables or files at its import also has a function in the guest's `warm_fixups.py`.

/// One top-level package.
pub struct Library {
    /// Its name.
    pub package: &'static str,
    /// Those of its modules that are warmed, each once a script has imported it.
    pub submodules: &'static [&'static str],
    /// The environment variables that it reads at its import, and that cannot be applied later.
    pub fixed_variables: &'static [&'static str],
}

/// In the order of their import, so a library comes after those that it needs.
#[rustfmt::skip]
pub const LIBRARIES: &[Library] = &[
    Library {
        package: "numpy",
        submodules: &["random", "fft", "ma", "polynomial", "rec", "strings"],
        fixed_variables: &[
            "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", "NPY_PROMOTION_STATE",
            "NUMPY_MADVISE_HUGEPAGE", "OPENBLAS_CORETYPE", "OPENBLAS_THREAD_TIMEOUT", "MKL_CBWR",
            "MKL_THREADING_LAYER",
        ],
    },
    Library {
        package: "pyarrow",
        submodules: &["compute", "csv", "dataset", "parquet", "pandas_compat"],
        fixed_variables: &["ARROW_DEFAULT_MEMORY_POOL", "ARROW_DEBUG_MEMORY_POOL", "ARROW_USER_SIMD_LEVEL"],
    },
    Library {
        package: "pandas",
        submodules: &[
            "io.formats.csvs", "io.formats.string", "core.reshape.reshape", "core.methods.to_dict",
            "plotting._matplotlib",
        ],
        fixed_variables: &["PANDAS_FUTURE"],
    },
    Library {
        package: "PIL",
        submodules: &[
            "Image", "ImageDraw", "ImageFont", "ImageOps", "BmpImagePlugin", "GifImagePlugin",
            "JpegImagePlugin", "PngImagePlugin", "PpmImagePlugin",
        ],
        fixed_variables: &["PILLOW_ALIGNMENT", "PILLOW_BLOCK_SIZE", "PILLOW_BLOCKS_MAX"],
    },
    Library {
        package: "matplotlib",
        submodules: &["font_manager", "style", "figure", "pyplot", "backends.backend_agg"],
        fixed_variables: &[],
    },
    Library {
        package: "scipy",
        submodules: &[
            "linalg", "sparse", "special", "spatial", "optimize", "integrate", "interpolate", "fft",
            "ndimage", "stats", "signal", "cluster",
        ],
        fixed_variables: &["SCIPY_ARRAY_API"],
    },
    Library {
        package: "joblib",
        submodules: &[],
        fixed_variables: &["JOBLIB_MULTIPROCESSING", "JOBLIB_START_METHOD", "LOKY_PICKLER"],
    },
    Library {
        package: "sklearn",
        submodules: &[
            "preprocessing", "metrics", "model_selection", "pipeline", "compose", "impute",
            "linear_model", "svm", "tree", "neighbors", "ensemble", "cluster", "decomposition",
            "manifold", "mixture", "naive_bayes", "neural_network", "feature_extraction",
            "feature_selection", "inspection", "datasets",
        ],
        fixed_variables: &[
            "OMP_DYNAMIC", "OMP_PLACES", "OMP_PROC_BIND", "OMP_SCHEDULE", "OMP_STACKSIZE",
            "OMP_THREAD_LIMIT", "OMP_WAIT_POLICY",
        ],
    },
    Library { package: "seaborn", submodules: &[], fixed_variables: &[] },
    Library {
        package: "plotly",
        submodules: &["graph_objects", "subplots", "express"],
        fixed_variables: &["PLOTLY_DIR", "PLOTLY_RENDERER"],
    },
    Library {
        package: "openpyxl",
        submodules: &[],
        fixed_variables: &["OPENPYXL_LXML", "OPENPYXL_DEFUSEDXML"],
    },
    Library {
        package: "statsmodels",
        submodules: &["api", "formula.api"],
        fixed_variables: &["SM_FORMULA_ENGINE"],
    },
];

/// The full name of every module that may be warmed, in the order of their import.
pub fn modules() -> impl Iterator<Item = String> {
    LIBRARIES.iter().flat_map(|Library { package, submodules, .. }| {
        let within = submodules.iter().map(move |module| format!("{package}.{module}"));
        std::iter::once(package.to_string()).chain(within)
    })
}
