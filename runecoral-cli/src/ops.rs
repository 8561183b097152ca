//! `runecoral ops`

use std::io::{self, Write};

use anyhow::Result;
use runecoral::ops::Registry;
use serde_json::json;

use crate::{common::Common, terminal::print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Print the page docs/operators.md
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let registry = Registry::builtin();
    if args.markdown {
        return Ok(print_page(&registry, out)?);
    }
    let width = registry
        .operators()
        .map(|operator| operator.name().len())
        .max()
        .unwrap_or(0);
    for operator in registry.operators() {
        let name = operator.name();
        let types = operator.types();
        if common.json {
            let line = json!({"name": name, "types": types, "registry": operator.registry()});
            print_json(out, &line)?;
        } else {
            writeln!(out, "{name:<width$}  {types}")?;
        }
    }
    Ok(())
}

fn print_page(registry: &Registry, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# Operators\n")?;
    writeln!(
        out,
        "The CPU interpreter has {} operators, in families that are each a",
        registry.operators().count()
    )?;
    writeln!(
        out,
        "`runecoral::ops::Registry`. A model that uses any other is refused at load, with their \
         names."
    )?;
    writeln!(out, "[Numerics](numerics.md) has the arithmetic.")?;
    writeln!(
        out,
        "[Gradients](gradients.md) pass through those with a backward rule. One that gives only \
         integers or booleans needs none.\n"
    )?;
    writeln!(
        out,
        "This page is generated: `cargo run -- ops --markdown > docs/operators.md`."
    )?;
    for family in registry.layers() {
        writeln!(
            out,
            "\n## `{}`\n\n{}\n",
            family.id(),
            family.documentation()
        )?;
        writeln!(
            out,
            "| Operator | Types | Backward rule |\n| --- | --- | --- |"
        )?;
        for operator in family.operators() {
            let name = operator.name();
            let rule = if operator.has_backward() { "yes" } else { "no" };
            writeln!(out, "| `{name}` | {} | {rule} |", operator.types())?;
        }
    }
    Ok(())
}
