//! Builds `toolcell-guest`, which the library embeds. Stable cargo cannot depend on a `cdylib`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    // The library then fails to compile, with a message that names the cause.
    if !target.to_string_lossy().contains("-linux-gnu") {
        return fs::write(out.join("guest.so"), "").unwrap();
    }
    for input in
        ["../toolcell-guest", "../toolcell-protocol", "../../Cargo.toml", "../../Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
    // OUT_DIR differs with the features and between check and build. The profile's folder does not.
    let folder = out.ancestors().nth(3).unwrap_or(&out).join("guest");
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--locked",
            "--profile=guest",
            "--manifest-path=../toolcell-guest/Cargo.toml",
        ])
        .arg("--target")
        .arg(&target)
        .arg("--target-dir")
        .arg(&folder)
        // These are meant for the host's own code: clippy, and flags such as a sanitizer's.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        // A build folder that the outer cargo has locked would make this one wait for ever.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .status();
    assert!(status.unwrap().success(), "toolcell-guest could not be built");
    let built = folder.join(target).join(Path::new("guest/libtoolcell_guest.so"));
    fs::copy(built, out.join("guest.so")).unwrap();
}
