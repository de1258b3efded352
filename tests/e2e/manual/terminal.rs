//! A reader's terminal, in which a page's commands are typed as they stand.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::ROOT;
use super::page::Page;
use super::transcript::{Step, steps};
use crate::harness::cli::PROGRAM;
use crate::harness::{Namespace, run, sandbox_state};

const SHOW_EXIT_CODE: &str = "echo $?";

/// It has its own copies of `examples/` and the kubeconfig. Its namespace stands for `shop` and
/// `monitoring` in their URLs, so that several readers can work at once.
pub struct Terminal {
    pub namespace: Namespace,
    folder: PathBuf,
}

impl Terminal {
    pub fn open() -> Self {
        let namespace = Namespace::new();
        let folder = sandbox_state().join(&namespace.name);
        fs::create_dir_all(folder.join("target")).unwrap();
        let script = r#"cd "$1" && cp -r "$2/examples" . && cp "$KUBECONFIG" kubeconfig &&
            sed -Ei "s/\.(shop|monitoring):/.$3:/" examples/*/*.yaml"#;
        let arguments = [
            "-c",
            script,
            "sh",
            folder.to_str().unwrap(),
            ROOT,
            &namespace.name,
        ];
        run("sh", &arguments, "").unwrap();
        Self { namespace, folder }
    }

    /// Runs the commands in one section of a page, and checks their output and exit codes.
    pub fn follow(&self, page: &Page, section: &str) {
        let blocks = page
            .blocks_of("console")
            .filter(|block| block.section == section);
        let steps: Vec<Step> = blocks.flat_map(|block| steps(&block.text)).collect();
        assert!(!steps.is_empty(), "{section} has no commands");
        for (index, step) in steps.iter().enumerate() {
            if step.command == SHOW_EXIT_CODE {
                continue;
            }
            let next = steps
                .get(index + 1)
                .filter(|next| next.command == SHOW_EXIT_CODE);
            let expected_code = next.map_or(0, |next| next.shown[0].parse().unwrap());
            let (code, output) = self.enter(&step.command);
            println!("$ {}\n{output}", step.command);
            assert_eq!(code, expected_code, "{}", step.command);
            assert!(
                step.is_shown_truly(&output),
                "the page shows {:#?}",
                step.shown
            );
        }
    }

    /// Returns the exit code, and what the reader would see.
    fn enter(&self, command: &str) -> (i32, String) {
        let name = &self.namespace.name;
        // The namespace exists already.
        let command = command
            .replace(
                "create namespace shop",
                "create namespace shop --dry-run=client",
            )
            .replace("--namespace shop", &format!("--namespace {name}"));
        let programs = Path::new(PROGRAM).parent().unwrap().display();
        let output = Command::new("bash")
            .args(["-o", "pipefail", "-c", &format!("exec 2>&1; {command}")])
            .current_dir(&self.folder)
            .env("KUBECONFIG", self.folder.join("kubeconfig"))
            .env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()))
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        (output.status.code().unwrap(), text.replace(name, "shop"))
    }
}
