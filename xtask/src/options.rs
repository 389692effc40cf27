//! The options of `capi` and `dist`.

use anyhow::{Context, Result, bail, ensure};

#[derive(Default)]
pub struct Options<'a> {
    pub features: Vec<&'a str>,
    pub no_hub: bool,
    pub profile: Option<&'a str>,
    pub target: Option<&'a str>,
    pub prefix: Option<&'a str>,
    pub reuse_tests: bool,
}

impl<'a> Options<'a> {
    /// Accepts the options that `usage` lists.
    pub fn parse(arguments: &[&'a str], usage: &str) -> Result<Self> {
        let (mut options, mut arguments) = (Self::default(), arguments.iter().copied());
        while let Some(argument) = arguments.next() {
            let (name, joined) = argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)));
            let mut value = || joined.or_else(|| arguments.next()).with_context(|| format!("{name} needs a value"));
            match usage.split_whitespace().find(|word| *word == name) {
                Some("--features") => {
                    options.features.extend(value()?.split([',', ' ']).filter(|name| !name.is_empty()))
                }
                Some("--profile") => options.profile = Some(value()?),
                Some("--target") => options.target = Some(value()?),
                Some("--prefix") => options.prefix = Some(value()?),
                Some("--no-hub") if joined.is_none() => options.no_hub = true,
                Some("--reuse-tests") if joined.is_none() => options.reuse_tests = true,
                _ => bail!("unknown option `{argument}`\n{usage}"),
            }
        }
        let is_dynamic = options.features.contains(&"dynamic-backends");
        ensure!(!is_dynamic, "the C library holds ggml, so `dynamic-backends` does not apply");
        Ok(options)
    }

    /// The profile and the target, as cargo takes them.
    pub fn for_cargo(&self) -> impl Iterator<Item = String> {
        let profile = format!("--profile={}", self.profile.unwrap_or("release"));
        [profile].into_iter().chain(self.target.map(|target| format!("--target={target}")))
    }
}
