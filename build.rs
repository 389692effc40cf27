//! Tells programs how to find ggml's shared libraries and, under `capi`, writes the C header and the pkg-config files.
//! ggml itself is built by `ggml-sys`.
//!
//! Cargo does not pass a library's linker arguments on, so a program's own build script reads this one from
//! `DEP_GGML_MODELS_LINK_ARG`, as `examples/tts-cli/build.rs` does.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |key: &str, value: &str| env::var(key).is_ok_and(|actual| actual == value);
    if is("CARGO_FEATURE_DYNAMIC_BACKENDS", "1") && !is("CARGO_CFG_TARGET_OS", "windows") {
        let beside_program = if is("CARGO_CFG_TARGET_VENDOR", "apple") { "@executable_path" } else { "$ORIGIN" };
        println!("cargo::metadata=link_arg=-Wl,-rpath,{beside_program}");
    }
    #[cfg(feature = "capi")]
    if let Err(error) = capi::generate() {
        println!("cargo::error=cannot generate the C API's files: {error}");
    }
}

#[cfg(feature = "capi")]
mod capi {
    use std::error::Error;
    use std::path::PathBuf;
    use std::{env, fs};

    type Result<T> = std::result::Result<T, Box<dyn Error>>;

    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// `cargo xtask capi` installs these files from `OUT_DIR`.
    pub fn generate() -> Result<()> {
        println!("cargo::rerun-if-changed=cbindgen.toml");
        println!("cargo::rerun-if-changed=src/capi");
        let out = PathBuf::from(variable("OUT_DIR")?);
        let mut config = cbindgen::Config::from_file("cbindgen.toml")?;
        config.after_includes = Some(format!("\n// The version of this header.\n#define GM_VERSION \"{VERSION}\""));
        let header = cbindgen::Builder::new().with_config(config).with_src("src/capi/mod.rs").generate()?;
        header.write_to_file(out.join("ggml_models.h"));

        // A documentation build has no ggml to link.
        if env::var_os("DOCS_RS").is_none() {
            let (ggml, rust) = (variable("DEP_GGML_SYSTEM_LIBS")?, rust_libraries()?);
            let is_new = |flag: &&str| !flag.starts_with("-l") || !ggml.split(' ').any(|known| known == *flag);
            let system = format!("{ggml} {}", rust.split(' ').filter(is_new).collect::<Vec<_>>().join(" "));
            let rpath = if variable("CARGO_CFG_TARGET_OS")? == "windows" { "" } else { "-Wl,-rpath,${libdir} " };
            fs::write(out.join("ggml_models.pc"), pkg_config("ggml_models", &format!("{rpath}{system}")))?;
            fs::write(out.join("ggml_models_static.pc"), pkg_config("ggml_models_static", &system))?;
        }
        Ok(())
    }

    fn variable(name: &str) -> Result<String> {
        Ok(env::var(name).map_err(|error| format!("{name}: {error}"))?)
    }

    /// Every path is relative to the file, so the installed folder can be moved.
    fn pkg_config(name: &str, flags: &str) -> String {
        let description = env!("CARGO_PKG_DESCRIPTION");
        format!(
            "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
             Name: {name}\nDescription: {description}\nVersion: {VERSION}\n\
             Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -l{name} {}\n",
            flags.trim()
        )
    }

    /// What the standard library and our Rust dependencies need, beyond what a C compiler links by itself.
    fn rust_libraries() -> Result<String> {
        let (os, vendor) = (variable("CARGO_CFG_TARGET_OS")?, variable("CARGO_CFG_TARGET_VENDOR")?);
        let (always, for_hub) = match (os.as_str(), vendor.as_str()) {
            (_, "apple") => ("-liconv", "-framework Security -framework CoreFoundation"),
            ("windows", _) => ("-lkernel32 -lntdll -luserenv -lws2_32 -ldbghelp -lbcrypt", "-lcrypt32 -ladvapi32"),
            ("android", _) => ("-ldl -llog -lm", ""),
            ("linux", _) => ("-lutil -lrt -lpthread -lm -ldl", ""),
            _ => ("-lpthread -lm", ""),
        };
        Ok(if cfg!(feature = "hub") { format!("{always} {for_hub}") } else { always.into() })
    }
}
