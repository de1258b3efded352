//! Sizes of memory, and the stress-ng options that Faultline honours.

use k8s_openapi::jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::decimal::{scaled, split_number};
use super::duration::{DURATION_PATTERN, GoDuration};
use super::inline_schema::schema;
use super::number::Count;

const SIZE_ADVICE: &str = "must be a size such as 256MB or 1GiB, or a whole percentage up to 100%";
pub(crate) const OPTION_VALUES_ADVICE: &str = "each option needs a value: --cpu and --vm up to 8192 \
    workers, --hdd up to 64, --vm-bytes a size such as 256m, --time and --timeout a time such as 5m";
const OPTIONS: [&str; 6] = [
    "--cpu",
    "--timeout",
    "--hdd",
    "--vm",
    "--vm-bytes",
    "--time",
];
const MAX_DISK_WORKERS: u32 = 64;
/// The size that `--vm` uses without `--vm-bytes`, which is the same as in stress-ng.
const DEFAULT_SIZE: MemorySize = MemorySize::Bytes(256 << 20);
const MAX_WORKERS: u32 = 8192;

fn options_advice() -> String {
    format!("the only options are {}", OPTIONS.join(", "))
}

/// An option may have one dash too, as it may for Chaos Mesh's memory stressor.
fn canonical(word: &str) -> Option<&'static str> {
    OPTIONS
        .into_iter()
        .find(|option| *option == word || option[1..] == *word)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub enum MemorySize {
    Bytes(u64),
    Percent(u32),
}

schema!(MemorySize, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": concat!(
            "type(self) == int ? self >= 0 : ",
            r"self.matches(r'^(0*(100|\d\d?)%|(\d+\.?|\.\d)\d* ?(?i:([kmgt]i?)?b?))$')",
        ),
        "message": SIZE_ADVICE,
    }],
});

impl MemorySize {
    /// Parses a size. `base` is the factor of a prefix that has no `i`, such as the `k` in `kb`.
    fn parse(text: &str, base: u64) -> Option<Self> {
        let (number, unit) = split_number(text);
        if unit == "%" {
            return number
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Self::Percent);
        }
        let unit = unit.strip_prefix(' ').unwrap_or(unit).to_ascii_lowercase();
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (prefix, base) = unit
            .strip_suffix('i')
            .filter(|prefix| !prefix.is_empty())
            .map_or((unit, base), |prefix| (prefix, 1024));
        let power = ["", "k", "m", "g", "t"]
            .into_iter()
            .zip(0..)
            .find(|(known, _)| *known == prefix)?
            .1;
        scaled(number, base.pow(power)).map(Self::Bytes)
    }
}

impl TryFrom<Value> for MemorySize {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Self::parse(&Count::from(value).0, 1000).ok_or(SIZE_ADVICE)
    }
}

/// Part of a stress-ng command line.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct StressArguments(pub String);

impl TryFrom<String> for StressArguments {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        for word in text.split_whitespace().filter(|word| word.starts_with('-')) {
            let with_value = word.split_once('=').filter(|(_, value)| !value.is_empty());
            let option = with_value.map_or(word, |(option, _)| option);
            canonical(option).ok_or_else(|| unsupported(option))?;
        }
        Ok(Self(text))
    }
}

fn unsupported(option: &str) -> String {
    format!("{option} is not supported; {}", options_advice())
}

/// Returns a regular expression for a command line in which each option has a valid value.
pub(crate) fn options_pattern() -> String {
    let workers = r"[1-9]\d{0,2}|[1-7]\d{3}|80\d\d|81[0-8]\d|819[0-2]";
    let options = [
        ("cpu", format!(r"0|\+?0*({workers})")),
        ("vm", format!(r"\+?0*({workers})")),
        ("hdd", r"\+?0*([1-9]|[1-5]\d|6[0-4])".into()),
        (
            "vm-bytes",
            r"0*(100|\d\d?)%|(\d+\.?|\.\d)\d*(?i:([kmgt]i?)?b?)".into(),
        ),
        ("time(out)?", format!(r"\+?(\d+|{DURATION_PATTERN})")),
    ]
    .map(|(name, value)| format!(r"{name}(=|\s+)({value})"));
    format!(r"^\s*(--?({})(\s+|$))*$", options.join("|"))
}

schema!(StressArguments, {
    "type": "string",
    "maxLength": 256,
    "x-kubernetes-validations": [{
        "rule": format!(
            r"self.matches('^\\s*((({})(=\\S+)?|[^-\\s]\\S*)(\\s+|$))*$')",
            OPTIONS.join("|").replace("--", "--?"),
        ),
        "message": options_advice(),
    }],
});

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StressOptions {
    pub cpu: Option<u32>,
    pub disk: Option<u32>,
    pub memory: Option<u32>,
    pub memory_size: Option<MemorySize>,
    pub timeout: Option<GoDuration>,
    pub ramp: Option<GoDuration>,
}

impl StressOptions {
    /// Applies stress-ng arguments to these options. A later option overrides an earlier one.
    pub(crate) fn add(&mut self, arguments: &[StressArguments]) -> Result<(), String> {
        let mut words = arguments
            .iter()
            .flat_map(|words| words.0.split_whitespace())
            .flat_map(|word| word.splitn(2, '='));
        while let Some(option) = words.next() {
            let value = words.next().unwrap_or_default();
            let workers = |max: u32| {
                let count = value.parse().ok().filter(|count| (1..=max).contains(count));
                count.map(Some).ok_or(format!(
                    "{option} needs a number of workers from 1 to {max}"
                ))
            };
            // As in stress-ng, a bare number is seconds.
            let time = || {
                let seconds = value
                    .parse::<u32>()
                    .ok()
                    .map(|seconds| GoDuration(SignedDuration::from_secs(seconds.into())));
                let time = seconds
                    .or_else(|| value.to_owned().try_into().ok())
                    .filter(|time| !time.0.is_negative());
                time.map(|time| Some(time).filter(|time| !time.0.is_zero()))
                    .ok_or(format!("{option} needs a time, such as 60 or 5m"))
            };
            match canonical(option).unwrap_or(option) {
                "--cpu" if value == "0" => self.cpu = Some(0),
                "--cpu" => self.cpu = workers(MAX_WORKERS)?,
                "--hdd" => self.disk = workers(MAX_DISK_WORKERS)?,
                "--vm" => {
                    self.memory = workers(MAX_WORKERS)?;
                    self.memory_size = self.memory_size.or(Some(DEFAULT_SIZE));
                }
                "--vm-bytes" => {
                    self.memory_size = Some(
                        MemorySize::parse(value, 1024).ok_or(format!("{option} {SIZE_ADVICE}"))?,
                    )
                }
                "--timeout" => self.timeout = time()?,
                "--time" => self.ramp = time()?,
                _ => return Err(unsupported(option)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::MemorySize::*;
    use super::*;
    use crate::property_testing::{TEXT_CASES, config, text_from};

    fn options(words: &[&str]) -> Result<StressOptions, String> {
        let mut options = StressOptions::default();
        options
            .add(
                &words
                    .iter()
                    .map(|words| StressArguments((*words).into()))
                    .collect::<Vec<_>>(),
            )
            .map(|()| options)
    }

    #[test]
    fn sizes_are_decimal_unless_they_say_otherwise() {
        for (text, expected) in [
            ("256MB", Some(Bytes(256_000_000))),
            ("1.5 GiB", Some(Bytes(3 << 29))),
            ("64Mi", Some(Bytes(64 << 20))),
            ("4096", Some(Bytes(4096))),
            ("50%", Some(Percent(50))),
            ("101%", None),
            ("1ib", None),
            ("99999999999TB", None),
        ] {
            assert_eq!(
                MemorySize::try_from(Value::from(text)).ok(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn options_are_read_however_they_are_split_and_others_are_named() {
        let found = options(&["--cpu 2 --vm-bytes=1g", "--time", "90", "--timeout 0"]).unwrap();
        let ramp = "90s".to_owned().try_into().ok();
        assert_eq!(
            found,
            StressOptions {
                cpu: Some(2),
                memory_size: Some(Bytes(1 << 30)),
                ramp,
                ..StressOptions::default()
            }
        );
        assert_eq!(options(&["-cpu 2 -vm-bytes=1g", "-time", "90"]), Ok(found));
        assert!(
            options(&["--io 4"])
                .unwrap_err()
                .starts_with("--io is not supported")
        );
        assert!(
            options(&["--hdd"])
                .unwrap_err()
                .starts_with("--hdd needs a number")
        );
    }

    const PIECES: &[&str] = &[
        "--cpu",
        "--vm-bytes",
        "--timeout",
        "--io",
        " ",
        "=",
        "1",
        "9999999999",
        ".",
        "g",
        "%",
        "é",
    ];

    proptest! {
        #![proptest_config(config(TEXT_CASES))]

        #[test]
        fn no_word_is_dropped(text in text_from(PIECES)) {
            let words = text.split_whitespace().flat_map(|word| word.splitn(2, '='));
            if options(&[&text]).is_ok() {
                prop_assert_eq!(words.count() % 2, 0);
                prop_assert!(!text.contains("--io"));
            }
        }
    }
}
