//! The flags and link lines for each target. What is expected comes from ggml's CMake files, named in the comments.

use std::collections::HashMap;
use std::process::Command;

use crate::deployment::DeploymentTarget;
use crate::plan::{Plan, SystemLib};
use crate::run;

const MAC: &str = "aarch64-apple-darwin";
const INTEL_MAC: &str = "x86_64-apple-darwin";
const IOS: &str = "aarch64-apple-ios";
const SIMULATOR: &str = "aarch64-apple-ios-sim";
const LINUX: &str = "x86_64-unknown-linux-gnu";
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
const MSVC: &str = "x86_64-pc-windows-msvc";
const MINGW: &str = "x86_64-pc-windows-gnu";
const ANDROID: &str = "aarch64-linux-android";
const INTEL_ANDROID: &str = "x86_64-linux-android";
const TARGETS: [&str; 10] = [MAC, INTEL_MAC, IOS, SIMULATOR, LINUX, ARM_LINUX, MSVC, MINGW, ANDROID, INTEL_ANDROID];
const FEATURES: [&str; 6] = ["METAL", "CUDA", "VULKAN", "RPC", "DYNAMIC_BACKENDS", "PORTABLE"];
const X86_SETS: [&str; 6] = ["GGML_SSE42", "GGML_AVX", "GGML_AVX2", "GGML_BMI2", "GGML_FMA", "GGML_F16C"];

/// The variables that cargo would set, from rustc's own description of the target. Phones are cross-built.
fn variables(target: &str) -> HashMap<String, String> {
    let cfg = run(Command::new("rustc").args(["--print=cfg", "--target", target]));
    let pairs = cfg.lines().filter_map(|line| line.split_once('='));
    let pairs = pairs.map(|(key, value)| (format!("CARGO_CFG_{}", key.to_uppercase()), value.replace('"', "")));
    let host = if target.contains("ios") || target.contains("android") { MAC } else { target };
    pairs.chain([("HOST".into(), host.into()), ("TARGET".into(), target.into())]).collect()
}

fn with(variables: &HashMap<String, String>, features: &[&str]) -> Plan {
    Plan::new(|name| match name.strip_prefix("CARGO_FEATURE_") {
        Some(feature) => features.contains(&feature).then(|| "1".into()),
        None => variables.get(name).cloned(),
    })
}

fn plan(target: &str, features: &[&str]) -> Plan {
    with(&variables(target), features)
}

fn on(plan: &Plan, switch: &str) -> bool {
    plan.defines()[switch] == "ON"
}

fn link_line(plan: &Plan) -> String {
    plan.system_libs(None).iter().map(SystemLib::flag).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_combination_is_one_that_ggml_accepts() {
    for target in TARGETS {
        let variables = variables(target);
        for mask in 0..1 << FEATURES.len() {
            let features: Vec<_> =
                (0..FEATURES.len()).filter(|bit| mask >> bit & 1 == 1).map(|i| FEATURES[i]).collect();
            let (plan, case) = (with(&variables, &features), format!("{target} {features:?}"));
            let (dynamic, apple) = (features.contains(&"DYNAMIC_BACKENDS"), target.contains("apple"));
            // src/CMakeLists.txt: modules need shared libraries.
            assert_eq!([on(&plan, "GGML_BACKEND_DL"), on(&plan, "BUILD_SHARED_LIBS")], [dynamic; 2], "{case}");
            // ggml-cpu/CMakeLists.txt: an x86 module cannot be GGML_NATIVE.
            assert!(!(dynamic && target.starts_with("x86_64") && on(&plan, "GGML_NATIVE")), "{case}");
            if features.contains(&"PORTABLE") || variables["HOST"] != target {
                assert!(!on(&plan, "GGML_NATIVE") && !on(&plan, "GGML_RS_TUNE_MODULE"), "{case}");
            }
            // Left on, each of these would need a library that no link line names.
            for switch in ["GGML_OPENMP", "GGML_BLAS", "GGML_CUDA_NCCL", "GGML_RPC_RDMA"] {
                assert!(!on(&plan, switch), "{case}");
            }
            assert_eq!(on(&plan, "GGML_METAL_EMBED_LIBRARY"), apple, "{case}");
            for backend in ["METAL", "CUDA", "VULKAN", "RPC"] {
                let wanted = if backend == "METAL" { apple } else { features.contains(&backend) };
                assert_eq!(on(&plan, &format!("GGML_{backend}")), wanted, "{case}");
                let archive = format!("ggml-{}", backend.to_lowercase());
                assert_eq!(plan.archives().contains(&archive.as_str()), wanted && !dynamic, "{case}");
            }
        }
    }
}

#[test]
fn every_switch_is_one_that_cmake_declares() {
    let cache = std::fs::read_to_string(concat!(env!("OUT_DIR"), "/build/CMakeCache.txt")).unwrap();
    let own = include_str!("../../CMakeLists.txt");
    for name in plan(LINUX, &[]).defines().into_keys().filter(|name| name.starts_with("GGML_")) {
        // An entry that no option() claims stays UNINITIALIZED. Some are claimed only by one back end or compiler.
        let conditional =
            name == "GGML_RPC_RDMA" || cfg!(target_env = "msvc") && ["GGML_FMA", "GGML_F16C"].contains(&name);
        assert!(cache.contains(&format!("\n{name}:BOOL=")) || own.contains(name) || conditional, "{name}");
    }
}

#[test]
fn link_lines() {
    let frameworks = "-lc++ -framework Accelerate -framework Foundation -framework Metal -framework MetalKit";
    let cases: &[(&[&str], &[&str], &str)] = &[
        // ggml-cpu and ggml-metal
        (&[MAC, INTEL_MAC, IOS, SIMULATOR], &[], frameworks),
        (&[MAC], &["METAL", "RPC", "PORTABLE"], frameworks),
        // src/CMakeLists.txt: Threads, m and dl
        (&[LINUX, ARM_LINUX], &[], "-lstdc++ -lm -ldl -lpthread"),
        (&[LINUX], &["METAL", "RPC", "PORTABLE"], "-lstdc++ -lm -ldl -lpthread"),
        (&[ANDROID, INTEL_ANDROID], &[], "-lc++_shared -lm -ldl"),
        (&[MSVC], &[], "-ladvapi32"),
        (&[MINGW], &[], "-ladvapi32 -lstdc++ -lpthread"),
        // ggml-rpc
        (&[MSVC], &["RPC"], "-ladvapi32 -lws2_32"),
        (&[MINGW], &["RPC"], "-ladvapi32 -lws2_32 -lstdc++ -lpthread"),
        // ggml-cuda: CUDA::cudart, CUDA::cublas and CUDA::cuda_driver
        (&[LINUX, ARM_LINUX], &["CUDA"], "-lcudart -lcublas -lcuda -lstdc++ -lm -ldl -lpthread"),
        (&[MSVC], &["CUDA"], "-lcudart -lcublas -lcuda -ladvapi32"),
        // ggml-vulkan: Vulkan::Vulkan
        (&[LINUX], &["VULKAN"], "-lvulkan -lstdc++ -lm -ldl -lpthread"),
        (&[ANDROID], &["VULKAN"], "-lvulkan -lc++_shared -lm -ldl"),
        (&[MSVC], &["VULKAN"], "-lvulkan-1 -ladvapi32"),
        // A module links its own SDK, so the program starts where that is absent.
        (&[LINUX], &["DYNAMIC_BACKENDS", "CUDA", "VULKAN"], "-lggml -lggml-base -lstdc++ -lm -ldl -lpthread"),
        (&[MAC], &["DYNAMIC_BACKENDS"], "-lggml -lggml-base -lc++"),
        (&[MSVC], &["DYNAMIC_BACKENDS", "RPC"], "-lggml -lggml-base"),
    ];
    for (targets, features, expected) in cases {
        for target in *targets {
            assert_eq!(link_line(&plan(target, features)), *expected, "{target} {features:?}");
        }
    }
    let linux = plan(LINUX, &[]);
    assert_eq!(linux.system_libs(Some("c++"))[0].flag(), "-lc++");
    assert_eq!(linux.system_libs(Some(""))[0].flag(), "-lm");
}

#[test]
fn instruction_sets() {
    let sets = |plan: &Plan| X86_SETS.into_iter().filter(|set| on(plan, set)).collect::<Vec<_>>();
    for target in [LINUX, INTEL_MAC, MSVC, MINGW] {
        assert!(on(&plan(target, &[]), "GGML_NATIVE"), "{target}");
        assert_eq!(sets(&plan(target, &["PORTABLE"])), X86_SETS, "{target}");
        // With -march=native, ggml's default of AVX2 would be wrong on a machine without it.
        let module = plan(target, &["DYNAMIC_BACKENDS"]);
        assert_eq!((on(&module, "GGML_RS_TUNE_MODULE"), sets(&module).is_empty()), (target != MSVC, target != MSVC));
    }
    for target in [MAC, ARM_LINUX] {
        assert!(on(&plan(target, &["DYNAMIC_BACKENDS"]), "GGML_NATIVE"), "{target}");
    }
    assert_eq!(sets(&plan(INTEL_ANDROID, &[])), ["GGML_SSE42"]);
}

#[test]
fn apple_targets_name_their_architecture_and_sdk() {
    // cmake/common.cmake knows only these two spellings.
    let cases = [
        (MAC, "arm64", None),
        (INTEL_MAC, "x86_64", None),
        (IOS, "arm64", Some("iphoneos")),
        (SIMULATOR, "arm64", Some("iphonesimulator")),
    ];
    for (target, arch, sdk) in cases {
        let plan = plan(target, &[]);
        assert_eq!(plan.defines()["CMAKE_OSX_ARCHITECTURES"], arch);
        assert_eq!(plan.defines().get("CMAKE_OSX_SYSROOT").copied(), sdk);
        assert!(plan.c_flags()[0].starts_with("-DGGMLMetalClass="));
    }
    let dynamic = plan(MAC, &["DYNAMIC_BACKENDS"]);
    assert_eq!((dynamic.defines()["CMAKE_INSTALL_RPATH"], dynamic.c_flags().len()), ("@loader_path", 0));
    assert_eq!(plan(LINUX, &["DYNAMIC_BACKENDS"]).defines()["CMAKE_INSTALL_RPATH"], "$ORIGIN");
}

#[test]
fn the_deployment_target_is_rustc_s_unless_ggml_needs_a_later_one() {
    let cases = [
        (MAC, "MACOSX_DEPLOYMENT_TARGET", None, "11.0", false),
        (MAC, "MACOSX_DEPLOYMENT_TARGET", Some("14.2"), "14.2", false),
        (INTEL_MAC, "MACOSX_DEPLOYMENT_TARGET", None, "11.0", true),
        (INTEL_MAC, "MACOSX_DEPLOYMENT_TARGET", Some("12"), "12.0", false),
        (IOS, "IPHONEOS_DEPLOYMENT_TARGET", Some("12.4"), "14.0", true),
        (IOS, "IPHONEOS_DEPLOYMENT_TARGET", Some("16.4"), "16.4", false),
        (SIMULATOR, "IPHONEOS_DEPLOYMENT_TARGET", None, "14.0", false),
    ];
    for (target, variable, set, version, raised) in cases {
        let mut rustc = Command::new("rustc");
        rustc.env_remove(variable).envs(set.map(|value| (variable, value)));
        let expected = DeploymentTarget { variable: variable.into(), version: version.into(), raised };
        assert_eq!(DeploymentTarget::ask(rustc, target), Ok(expected), "{target} {set:?}");
    }
    assert!(DeploymentTarget::ask(Command::new("rustc"), LINUX).unwrap_err().contains(LINUX));
}

#[test]
fn windows_is_optimised_unwinds_and_shares_rusts_runtime() {
    let mut variables = variables(MSVC);
    let msvc = with(&variables, &[]);
    for language in ["CMAKE_C_FLAGS_RELEASE", "CMAKE_CXX_FLAGS_RELEASE"] {
        assert!(["/O2", "/DNDEBUG"].iter().all(|flag| msvc.defines()[language].contains(flag)));
    }
    assert_eq!(msvc.cxx_flags(), ["/EHs"]);
    assert_eq!(msvc.defines()["CMAKE_MSVC_RUNTIME_LIBRARY"], "MultiThreadedDLL");
    variables.insert("CARGO_CFG_TARGET_FEATURE".into(), "crt-static,sse2".into());
    assert_eq!(with(&variables, &[]).defines()["CMAKE_MSVC_RUNTIME_LIBRARY"], "MultiThreaded");

    // CMakeLists.txt empties CMAKE_STATIC_LIBRARY_PREFIX under WIN32.
    assert_eq!(msvc.archive_files("ggml"), ["ggml.lib"]);
    assert!(plan(MINGW, &[]).archive_files("ggml").contains(&"ggml.a".into()));
}
