//! Tells cargo what to link.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::plan::{Plan, SystemLib};
use crate::{rename, tools};

/// Links what cmake built.
pub fn built(out: &Path, plan: &Plan) -> Result<(), String> {
    println!("cargo::metadata=include={}", out.join("include").display());
    if plan.dynamic {
        search(&out.join("bin"));
        println!("cargo::rustc-link-lib=static=ggml-shim");
        return copy_beside_programs(out).map_err(|error| format!("cannot copy ggml's shared libraries: {error}"));
    }

    // `out/lib` stays off the search path, where another crate's `-lggml` would find it.
    let find = |name: &str| {
        let mut paths = plan.archive_files(name).into_iter().map(|file| out.join("lib").join(file));
        paths.find(|path| path.exists()).ok_or(format!("cmake did not install {name}"))
    };
    let archives = plan.archives().into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let folder = out.join("renamed");
    let objects = rename::unpack(&archives, &folder.join("objects"))?;
    let packed = cc::Build::new().objects(&objects).out_dir(&folder).try_compile("ggml-renamed");
    packed.map_err(|error| format!("cannot archive ggml's objects: {error}"))?;
    fs::remove_dir_all(folder.join("objects")).map_err(|error| error.to_string())?;
    println!("cargo::metadata=symbol_prefix={}", rename::PREFIX);
    if plan.apple {
        link_clang_runtime(plan);
    }
    Ok(())
}

/// Links the rest, and gives the same as a C compiler's flags to dependent build scripts in `DEP_GGML_SYSTEM_LIBS`.
pub fn system(out: &Path, plan: &Plan) {
    let mut flags = Vec::new();
    for folder in library_folders(out, plan).iter().filter(|folder| folder.exists()) {
        search(folder);
        flags.push(format!("-L{}", folder.to_string_lossy().replace('\\', "/").replace(' ', "\\ ")));
    }
    for library in plan.system_libs(env::var("CXXSTDLIB").ok().as_deref()) {
        match &library {
            SystemLib::Library(name) if plan.embeds(name) => println!("cargo::rustc-link-lib=static:-bundle={name}"),
            SystemLib::Library(name) => println!("cargo::rustc-link-lib={name}"),
            SystemLib::Framework(name) => println!("cargo::rustc-link-lib=framework={name}"),
        }
        flags.push(library.flag());
    }
    println!("cargo::metadata=system_libs={}", flags.join(" "));
}

fn library_folders(out: &Path, plan: &Plan) -> Vec<PathBuf> {
    if plan.dynamic {
        return vec![out.join("lib")];
    }
    let mut folders = Vec::new();
    if let Some(root) = tools::cuda_root().filter(|_| plan.cuda) {
        folders.extend(["lib64", "lib64/stubs", "lib", "lib/stubs", "lib/x64"].map(|folder| root.join(folder)));
    }
    if let Some(sdk) = env::var_os("VULKAN_SDK").filter(|_| plan.vulkan) {
        folders.push(Path::new(&sdk).join("lib"));
    }
    folders
}

fn search(folder: &Path) {
    println!("cargo::rustc-link-search=native={}", folder.display());
}

/// Metal's `@available` checks call into clang's runtime, which rustc does not link by itself. A C compiler does.
fn link_clang_runtime(plan: &Plan) {
    let asked = cc::Build::new().get_compiler().to_command().arg("--print-resource-dir").output();
    let (Ok(asked), Some((_, runtime))) = (asked, plan.apple_sdk()) else { return };
    let folder = Path::new(String::from_utf8_lossy(&asked.stdout).trim()).join("lib/darwin");
    if folder.join(format!("lib{runtime}.a")).exists() {
        search(&folder);
        println!("cargo::rustc-link-lib={runtime}");
    }
}

/// Puts the libraries and modules in `target/<profile>`, where programs look for them.
fn copy_beside_programs(out: &Path) -> std::io::Result<()> {
    let Some(programs) = out.ancestors().nth(3) else { return Ok(()) };
    for entry in fs::read_dir(out.join("lib"))?.chain(fs::read_dir(out.join("bin"))?) {
        let path = entry?.path();
        let for_linking = path.extension().is_some_and(|extension| extension == "a" || extension == "lib");
        if let Some(name) = path.file_name().filter(|_| path.is_file() && !for_linking) {
            fs::copy(&path, programs.join(name))?;
        }
    }
    Ok(())
}
