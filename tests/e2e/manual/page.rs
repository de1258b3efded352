//! What the tests need of a Markdown page: its anchors, links and code.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::ROOT;

pub struct CodeBlock {
    /// The anchor of the last second-level heading before it, if there is one.
    pub section: String,
    pub language: String,
    pub text: String,
}

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    pub anchors: Vec<String>,
    pub links: Vec<String>,
    pub blocks: Vec<CodeBlock>,
}

/// Returns the anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |character: &char| character.is_alphanumeric() || "-_".contains(*character);
    let dashed = heading.to_lowercase().replace(' ', "-");
    dashed.chars().filter(is_kept).collect()
}

pub fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

impl Page {
    pub fn all() -> Vec<Self> {
        let paths = [".", "docs", "tests/fixtures"].map(|folder| files_in(folder, "md"));
        paths.concat().into_iter().map(Self::read).collect()
    }

    pub fn read(path: impl AsRef<Path>) -> Self {
        let mut page = Self {
            path: Path::new(ROOT).join(path).canonicalize().unwrap(),
            ..Self::default()
        };
        let source = fs::read_to_string(&page.path).unwrap();
        let mut section = String::new();
        let mut language = String::new();
        let mut text = String::new();
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(level)) => {
                    page.anchors.push(anchor(&text));
                    if level as u8 == 2 {
                        section = anchor(&text);
                    }
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(language) => language.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(CodeBlock {
                    section: section.clone(),
                    language: language.clone(),
                    text: text.clone(),
                }),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Html(html) | Event::InlineHtml(html) => {
                    let sources = html.split("src=\"").skip(1);
                    let urls = sources.filter_map(|rest| rest.split('"').next());
                    page.links.extend(urls.map(str::to_owned));
                }
                _ => {}
            }
        }
        page
    }

    pub fn blocks_of(&self, language: &str) -> impl Iterator<Item = &CodeBlock> {
        self.blocks
            .iter()
            .filter(move |block| block.language == language)
    }

    pub fn manifests(&self) -> impl Iterator<Item = &str> {
        let texts = self.blocks_of("yaml").map(|block| &*block.text);
        texts.filter(|text| text.contains("apiVersion:"))
    }
}
