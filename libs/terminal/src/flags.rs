//! The flags that every program spells alike.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ggml_models::{DType, Device, LoadOptions};

use crate::stderr::{progress_bars, warn};

/// Their heading in `--help`.
pub const DEVICE_HEADING: &str = "Device";

// A doc comment on these structs would replace a subcommand's own in its help.
#[expect(missing_docs)]
#[derive(Clone, Debug, clap::Args)]
pub struct DeviceArgs {
    /// A name from --list-devices, cuda, metal, vulkan, cpu, rpc:HOST:PORT, or a list such as a,b
    #[arg(long, default_value = "auto", global = true, help_heading = DEVICE_HEADING)]
    pub device: String,
    /// CPU threads [default: one for each free core]
    #[arg(long, value_name = "N", alias = "n-threads", global = true, help_heading = DEVICE_HEADING)]
    pub threads: Option<usize>,
}

impl DeviceArgs {
    /// The same threads on another device, if one is named.
    pub fn on(&self, device: Option<&str>) -> Self {
        Self { device: device.unwrap_or(&self.device).into(), threads: self.threads }
    }

    /// The device, with its default threads for none or zero.
    pub fn open(&self) -> anyhow::Result<Device> {
        Ok(self.load_options(None)?.resolve_device()?)
    }

    /// Options that load onto the device, with progress bars. `auto` is left for the model to settle.
    pub fn load_options(&self, quantize: Option<DType>) -> anyhow::Result<LoadOptions> {
        let mut options = LoadOptions::default().quantized(quantize);
        if !self.device.trim().eq_ignore_ascii_case("auto") {
            options.device = Some(Device::named(&self.device)?);
        }
        options.threads = self.threads.filter(|&threads| threads > 0);
        if let Some(asked) = options.threads {
            let granted = Device::cpu()?.with_threads(asked).threads();
            if granted < asked {
                warn(format_args!("using {granted} threads instead of {asked}, as there are no more cores"));
            }
        }
        options.progress = progress_bars();
        Ok(options)
    }
}

#[expect(missing_docs)]
#[derive(Debug, clap::Args)]
pub struct OutputArgs {
    /// The file to write
    #[arg(value_name = "OUTPUT", required_unless_present = "output")]
    target: Option<PathBuf>,
    /// The same, as a flag
    #[arg(short, long, value_name = "FILE", conflicts_with = "target")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    /// Whichever was given.
    pub fn path(&self) -> &Path {
        self.target.as_deref().or(self.output.as_deref()).expect("clap requires one of the two")
    }
}

/// Prints every device, the one that is picked automatically first.
pub fn list_devices() -> anyhow::Result<()> {
    for device in Device::all()? {
        let memory = device.memory()?;
        let [available, total] = [memory.available, memory.total].map(|bytes| bytes >> 20);
        writeln!(io::stdout(), "{}\t{}\t{available} of {total} MiB available", device.name(), device.description())?;
    }
    Ok(())
}
