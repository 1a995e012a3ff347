//! A `pepsi.conf` put together from fragments, in which a later option replaces an earlier one.

use std::fmt;

use anyhow::Context;

use super::TestResult;

#[derive(Default)]
pub struct Config {
    sections: Vec<Section>,
}

struct Section {
    name: String,
    options: Vec<(String, String)>,
}

impl Config {
    /// Indentation is ignored. `!NAME` removes an option, and `![name]` a section.
    pub fn merge(&mut self, fragment: &str) -> TestResult {
        let mut current = None;
        for line in fragment.lines().map(str::trim) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(name) = line.strip_prefix('!').and_then(section_name) {
                self.sections.retain(|section| !section.name.eq_ignore_ascii_case(name));
            } else if let Some(name) = section_name(line) {
                self.section(name);
                current = Some(name);
            } else {
                let section = current.with_context(|| format!("{line:?} is in no section"))?;
                if let Some(option) = line.strip_prefix('!') {
                    self.remove(section, option);
                } else {
                    let (option, value) =
                        line.split_once('=').with_context(|| format!("{line:?} has no \"=\""))?;
                    self.set(section, option.trim(), value.trim());
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, section: &str, option: &str) -> Option<&str> {
        let section = self.sections.iter().find(|each| each.name.eq_ignore_ascii_case(section))?;
        let (_, value) =
            section.options.iter().find(|(name, _)| name.eq_ignore_ascii_case(option))?;
        Some(value)
    }

    pub fn set(&mut self, section: &str, option: &str, value: &str) {
        self.remove(section, option);
        self.section(section).options.push((option.to_owned(), value.to_owned()));
    }

    pub fn section_names(&self) -> Vec<String> {
        self.sections.iter().map(|section| section.name.clone()).collect()
    }

    fn remove(&mut self, section: &str, option: &str) {
        self.section(section).options.retain(|(name, _)| !name.eq_ignore_ascii_case(option));
    }

    fn section(&mut self, name: &str) -> &mut Section {
        let found = self.sections.iter().position(|each| each.name.eq_ignore_ascii_case(name));
        let index = found.unwrap_or_else(|| {
            self.sections.push(Section { name: name.to_owned(), options: Vec::new() });
            self.sections.len() - 1
        });
        &mut self.sections[index]
    }
}

fn section_name(line: &str) -> Option<&str> {
    line.strip_prefix('[')?.strip_suffix(']')
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for section in &self.sections {
            writeln!(f, "[{}]", section.name)?;
            for (name, value) in &section.options {
                writeln!(f, "{name} = {value}")?;
            }
        }
        Ok(())
    }
}
