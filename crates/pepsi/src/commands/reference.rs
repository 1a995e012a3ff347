//! Writes the configuration reference from the options' declarations.

use pepsi_config::OptionDoc;
use pepsi_pipeline::{CUSTOM_PROGRAM, NextStage, Program};

use crate::configuration::Configuration;

const PREFACE: &str = "# Configuration reference

This page is the output of `pepsi config reference`. [configuration.md](configuration.md) explains
the syntax.

";

pub fn markdown() -> String {
    let section = |(name, options): (_, Vec<_>)| format!("## [{name}]\n\n{}", table(&options));
    let sections = Configuration::docs().into_iter().map(section);
    let programs = pepsi_stages::PROGRAMS.iter().map(program);
    PREFACE.to_owned() + &sections.chain(programs).collect::<String>()
}

fn program(program: &Program) -> String {
    let Program { name, summary, .. } = program;
    let next_stage = match program.next_stage {
        NextStage::Required => "needs",
        NextStage::Optional => "may have",
        NextStage::Never => "has no",
    };
    let options = table(&(program.options)());
    let page = match *name {
        CUSTOM_PROGRAM => "custom-stages".into(),
        _ => format!("stages/{name}"),
    };
    format!(
        "## PROGRAM = {name}\n\n{summary} It {next_stage} `NEXT_STAGE`. \
         See [its page]({page}.md).\n\n{options}"
    )
}

fn table(options: &[OptionDoc]) -> String {
    if options.is_empty() {
        return String::new();
    }
    let row = |option: &OptionDoc| {
        let OptionDoc { name, kind, default, required, help, .. } = option;
        let language = if option.per_language { "[.LANGUAGE]" } else { "" };
        let scope = if option.per_address { " [Per address](settings.md)." } else { "" };
        let default = match (default, required) {
            (Some(default), _) => format!("`{default}`"),
            (None, true) => "required".into(),
            (None, false) => String::new(),
        };
        let cells = [&format!("`{name}{language}`"), kind, &default, &format!("{help}{scope}")]
            .map(|cell| cell.replace('|', "\\|"));
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = options.iter().map(row).collect();
    format!("| Option | Value | Default | Meaning |\n|---|---|---|---|\n{rows}\n")
}
