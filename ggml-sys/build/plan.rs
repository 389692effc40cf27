//! What to build and link, as a pure function of the target and the crate's features.

use std::collections::BTreeMap;

/// The target's `cfg` values and the crate's features.
pub struct Plan {
    pub os: String,
    pub arch: String,
    pub abi: String,
    pub apple: bool,
    pub msvc: bool,
    pub static_crt: bool,
    /// Tune for the machine that builds.
    pub native: bool,
    pub cuda: bool,
    pub vulkan: bool,
    pub rpc: bool,
    pub dynamic: bool,
    pub strict_device: bool,
}

/// Something that the operating system or an SDK provides.
#[derive(Debug, Clone, PartialEq)]
pub enum SystemLib {
    Library(String),
    Framework(&'static str),
}

impl SystemLib {
    /// As a C compiler takes it.
    pub fn flag(&self) -> String {
        match self {
            Self::Library(name) => format!("-l{name}"),
            Self::Framework(name) => format!("-framework {name}"),
        }
    }
}

impl Plan {
    /// `variable` gives the value of one of the environment variables that cargo sets for a build script.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let feature = |name: &str| variable(&format!("CARGO_FEATURE_{name}")).is_some();
        let cfg = |name: &str| variable(&format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
        Self {
            os: cfg("OS"),
            arch: cfg("ARCH"),
            abi: cfg("ABI"),
            apple: cfg("VENDOR") == "apple",
            msvc: cfg("ENV") == "msvc",
            static_crt: cfg("FEATURE").split(',').any(|name| name == "crt-static"),
            native: !feature("PORTABLE") && variable("HOST") == variable("TARGET"),
            cuda: feature("CUDA"),
            vulkan: feature("VULKAN"),
            rpc: feature("RPC"),
            dynamic: feature("DYNAMIC_BACKENDS"),
            strict_device: feature("STRICT_DEVICE"),
        }
    }

    /// cmake's cache entries. Any switch whose default in ggml depends on the machine that builds is given here.
    pub fn defines(&self) -> BTreeMap<&'static str, &'static str> {
        let x86 = matches!(self.arch.as_str(), "x86_64" | "x86");
        // On x86 ggml refuses GGML_NATIVE for a module, so the compiler is asked directly. MSVC has no such flag.
        let native = self.native && !(self.dynamic && x86);
        let tune_module = self.native && !native && !self.msvc;
        let sse42 = self.arch == "x86_64" && !native && !tune_module;
        let avx2 = sse42 && self.os != "android"; // whose x86-64 ABI stops at SSE4.2
        let switches = [
            ("BUILD_SHARED_LIBS", self.dynamic),
            ("CMAKE_POSITION_INDEPENDENT_CODE", true),
            ("GGML_BACKEND_DL", self.dynamic),
            ("GGML_NATIVE", native),
            ("GGML_SSE42", sse42),
            ("GGML_AVX", avx2),
            ("GGML_AVX2", avx2),
            ("GGML_BMI2", avx2),
            ("GGML_FMA", avx2),
            ("GGML_F16C", avx2),
            ("GGML_LLAMAFILE", true),
            ("GGML_CCACHE", false),
            ("GGML_ALL_WARNINGS", false),
            // OpenMP exits the process when it cannot start a thread, and is one more library to ship.
            ("GGML_OPENMP", false),
            ("GGML_BLAS", false),
            ("GGML_METAL", self.apple),
            ("GGML_METAL_EMBED_LIBRARY", self.apple),
            ("GGML_CUDA", self.cuda),
            ("GGML_CUDA_GRAPHS", true),
            ("GGML_CUDA_NCCL", false),
            ("GGML_VULKAN", self.vulkan),
            ("GGML_RPC", self.rpc),
            ("GGML_RPC_RDMA", false),
            ("GGML_RS_TUNE_MODULE", tune_module),
            ("GGML_RS_STRICT_DEVICE", self.strict_device),
        ];
        let mut defines = BTreeMap::from(switches.map(|(name, on)| (name, if on { "ON" } else { "OFF" })));
        defines.insert("CMAKE_INSTALL_LIBDIR", "lib");
        if self.dynamic && self.os != "windows" {
            defines.insert("CMAKE_INSTALL_RPATH", if self.apple { "@loader_path" } else { "$ORIGIN" });
        }
        if self.apple {
            // ggml picks its CPU kernels by this.
            defines.insert("CMAKE_OSX_ARCHITECTURES", if self.arch == "x86_64" { "x86_64" } else { "arm64" });
        }
        if let Some((sdk, _)) = self.apple_sdk().filter(|_| self.os != "macos") {
            defines.insert("CMAKE_OSX_SYSROOT", sdk);
        }
        if self.msvc {
            // The cmake crate would replace these with flags that neither optimise nor define NDEBUG.
            defines.insert("CMAKE_C_FLAGS_RELEASE", "/O2 /Ob2 /DNDEBUG");
            defines.insert("CMAKE_CXX_FLAGS_RELEASE", "/O2 /Ob2 /DNDEBUG");
            let runtime = if self.static_crt { "MultiThreaded" } else { "MultiThreadedDLL" };
            defines.insert("CMAKE_MSVC_RUNTIME_LIBRARY", runtime);
        }
        defines
    }

    /// Extra flags for C and Objective-C.
    pub fn c_flags(&self) -> &'static [&'static str] {
        // The Objective-C runtime knows a class by a name that is not a symbol, so it is renamed as it is compiled.
        if self.apple && !self.dynamic { &["-DGGMLMetalClass=GrsMetalClass"] } else { &[] }
    }

    /// Extra flags for C++.
    pub fn cxx_flags(&self) -> &'static [&'static str] {
        // Without this, or with /EHsc, MSVC assumes that no exception leaves a C function. ggml's do.
        if self.msvc { &["/EHs"] } else { &[] }
    }

    /// The static libraries that cmake installs.
    pub fn archives(&self) -> Vec<&'static str> {
        if self.dynamic {
            return vec!["ggml-shim"];
        }
        let backends = [
            (self.apple, "ggml-metal"),
            (self.cuda, "ggml-cuda"),
            (self.vulkan, "ggml-vulkan"),
            (self.rpc, "ggml-rpc"),
        ];
        let backends = backends.into_iter().filter_map(|(on, name)| on.then_some(name));
        ["ggml-shim", "ggml", "ggml-base", "ggml-cpu"].into_iter().chain(backends).collect()
    }

    /// The names that cmake may give a static library. On Windows ggml drops the `lib` from its own.
    pub fn archive_files(&self, name: &str) -> Vec<String> {
        if self.msvc { vec![format!("{name}.lib")] } else { vec![format!("lib{name}.a"), format!("{name}.a")] }
    }

    /// What a program must link besides the archives. `cxx_runtime` replaces the usual one; empty means none.
    pub fn system_libs(&self, cxx_runtime: Option<&str>) -> Vec<SystemLib> {
        let windows = self.os == "windows";
        let mut names = Vec::new();
        if self.dynamic {
            names.extend(["ggml", "ggml-base"]);
        } else {
            if self.cuda {
                names.extend(["cudart", "cublas", "cuda"]);
            }
            if self.vulkan {
                names.push(if windows { "vulkan-1" } else { "vulkan" });
            }
            if windows {
                names.push("advapi32"); // the CPU's name is read from the registry
                names.extend(self.rpc.then_some("ws2_32"));
            }
        }
        names.extend(cxx_runtime.or(self.cxx_runtime()).filter(|name| !name.is_empty()));
        names.extend(match self.os.as_str() {
            _ if self.apple || self.msvc => &[][..],
            "windows" => &["pthread"],
            "android" => &["m", "dl"],
            "linux" => &["m", "dl", "pthread"],
            _ => &["m", "pthread"],
        });
        let frameworks = ["Accelerate", "Foundation", "Metal", "MetalKit"].map(SystemLib::Framework);
        let frameworks = frameworks.into_iter().filter(|_| self.apple && !self.dynamic);
        names.into_iter().map(|name| SystemLib::Library(name.into())).chain(frameworks).collect()
    }

    /// Whether a system library goes into the program. Windows has neither of MinGW's two as a DLL.
    pub fn embeds(&self, library: &str) -> bool {
        self.os == "windows" && !self.dynamic && matches!(library, "stdc++" | "pthread")
    }

    fn cxx_runtime(&self) -> Option<&'static str> {
        match self.os.as_str() {
            _ if self.msvc => None, // each object names it
            "android" => Some("c++_shared"),
            "freebsd" | "openbsd" => Some("c++"),
            _ if self.apple || self.abi == "llvm" => Some("c++"),
            _ => Some("stdc++"),
        }
    }

    /// Xcode's SDK for the target, and the matching library of clang's runtime.
    pub fn apple_sdk(&self) -> Option<(&'static str, &'static str)> {
        match (self.os.as_str(), self.abi.as_str()) {
            ("macos", _) | ("ios", "macabi") => Some(("macosx", "clang_rt.osx")),
            ("ios", "sim") => Some(("iphonesimulator", "clang_rt.iossim")),
            ("ios", _) => Some(("iphoneos", "clang_rt.ios")),
            _ => None,
        }
    }
}
