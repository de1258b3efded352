//! The `-f` and `-R` flags, and the files that they name.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::document::Manifest;
use super::parse::{Malformed, parse};

#[derive(clap::Args)]
pub struct Files {
    /// A file, a folder, or - for standard input. It can be repeated
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl Files {
    /// Parses each file in turn. Only a file that cannot be read fails the whole call.
    pub fn read_each(&self) -> anyhow::Result<Vec<Result<Vec<Manifest>, Malformed>>> {
        ensure!(
            !self.filename.is_empty(),
            "name the manifests with -f FILE, -f FOLDER or -f -"
        );
        let mut paths = Vec::new();
        for path in &self.filename {
            let before = paths.len();
            self.collect_paths(path, &mut paths)
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                paths.len() > before,
                "{} has no .yaml, .yml or .json file; -R also reads the folders inside it",
                path.display()
            );
        }
        let read = |path: &PathBuf| {
            let mut bytes = Vec::new();
            let (name, result) = match path.to_str() {
                Some("-") => (
                    "standard input".into(),
                    std::io::stdin().read_to_end(&mut bytes),
                ),
                _ => (
                    path.display().to_string(),
                    fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
                ),
            };
            result
                .map(|_| parse(&name, &bytes))
                .map_err(|error| anyhow!("cannot read {name}: {error}"))
        };
        paths.iter().map(read).collect()
    }

    fn collect_paths(&self, path: &Path, paths: &mut Vec<PathBuf>) -> std::io::Result<()> {
        if !path.is_dir() {
            paths.push(path.into());
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            // `file_type` does not follow symbolic links, so a loop of links cannot recurse
            // forever.
            if entry.file_type()?.is_dir() && self.recursive {
                self.collect_paths(&entry.path(), paths)?;
            } else if entry.path().is_file()
                && entry.path().extension().is_some_and(|ending| {
                    ["yaml", "yml", "json"].iter().any(|known| ending == *known)
                })
            {
                paths.push(entry.path());
            }
        }
        Ok(())
    }
}
