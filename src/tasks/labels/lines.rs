//! Label files with one class on each line.

use itertools::Itertools;

/// The classes of a file.
pub struct List {
    pub names: Vec<(usize, String)>,
    pub has_ids: bool,
    /// The names if the leading numbers are part of them, or if commas part them.
    pub alternative: Vec<String>,
}

/// A line that is not blank.
#[derive(Clone, Copy)]
struct Line<'a> {
    /// From 0. A blank line among bare names keeps its place.
    position: usize,
    text: &'a str,
}

/// Reads either all bare names, counted from 0, or all with ids, as in `0 cat` or `0:cat`.
pub fn read(text: &str) -> Result<List, String> {
    let lines = text.lines().map(str::trim).enumerate();
    let lines = lines.map(|(position, text)| Line { position, text });
    let lines = lines.filter(|line| !line.text.is_empty()).collect_vec();
    refuse_markup(&lines)?;

    let numbered = lines
        .iter()
        .filter_map(|line| split_id(line.text))
        .collect_vec();
    let named = numbered.iter().filter(|(_, name)| !name.is_empty());
    if 2 * named.clone().count() <= lines.len() {
        return Ok(bare(&lines));
    }
    let ids = numbered.iter().map(|&(id, _)| id);
    let follows = |&(id, next): &(usize, usize)| next.checked_sub(id) == Some(1);
    let steps = ids.clone().tuple_windows().filter(follows).count();
    // Numbers that mostly count up are ids, whatever the model.
    let counts_up = steps >= 2 && 2 * steps >= numbered.len();
    if let Some(flaw) = flaw(&lines, ids.duplicates().next()) {
        return if counts_up {
            Err(flaw)
        } else {
            Ok(bare(&lines))
        };
    }

    let after_id = |letter: char| letter.is_ascii_digit() || matches!(letter, '"' | ' ');
    let first = lines.iter().find(|line| !is_empty_row(line.text));
    let first = first.map_or("", |line| line.text.trim_start_matches(after_id));
    let is_table = first.starts_with([',', ';', '\t']);
    let name = |name: &str| unquoted(name).filter(|_| is_table).unwrap_or(name.into());
    let whole = lines.iter().filter(|_| !counts_up);
    Ok(List {
        names: named.map(|&(id, text)| (id, name(text))).collect(),
        has_ids: true,
        alternative: whole.map(|line| line.text.to_owned()).collect(),
    })
}

fn bare(lines: &[Line]) -> List {
    let parted = match lines {
        [only] => only.text.split([',', ';', '\t']).map(str::trim).collect(),
        _ => Vec::new(),
    };
    // A spreadsheet quotes the names of one column that hold a comma.
    let name = |text: &str| unquoted(text).filter(|name| name.contains([',', ';', '"']));
    let texts = without_list_marks(lines.iter().map(|line| line.text).collect());
    let entry = |(line, text): (&Line, &str)| (line.position, name(text).unwrap_or(text.into()));
    List {
        names: lines.iter().zip(texts).map(entry).collect(),
        has_ids: false,
        alternative: without_list_marks(parted)
            .into_iter()
            .map(str::to_owned)
            .collect(),
    }
}

/// Leaves out the commas and quotes that every name has, as in a list copied from a program.
fn without_list_marks(mut names: Vec<&str>) -> Vec<&str> {
    fn inside(name: &str) -> Option<&str> {
        ['"', '\''].into_iter().find_map(|quote| {
            let inner = name.strip_prefix(quote)?.strip_suffix(quote)?;
            (!inner.contains(quote)).then_some(inner)
        })
    }
    if let [earlier @ .., _] = &names[..]
        && !earlier.is_empty()
        && earlier
            .iter()
            .all(|name| name.len() > 1 && name.ends_with([',', ';']))
    {
        for name in &mut names {
            *name = name.trim_end_matches([',', ';']);
        }
    }
    let unquoted: Option<_> = names.iter().map(|name| inside(name)).collect();
    unquoted.unwrap_or(names)
}

/// What keeps the lines from being ids and names.
fn flaw(lines: &[Line], repeated_id: Option<usize>) -> Option<String> {
    let lacks_id = |line: &&Line| split_id(line.text).is_none() && !is_empty_row(line.text);
    if let Some(Line { position, text }) = lines.iter().find(lacks_id) {
        return Some(format!(
            "line {}, {text:?}, has no id, though the others do; give it one or remove it",
            position + 1
        ));
    }
    repeated_id.map(|id| format!("the id {id} stands on more than one line"))
}

/// A spreadsheet writes an empty row as its separators.
fn is_empty_row(line: &str) -> bool {
    line.chars().all(|letter| matches!(letter, ',' | ';'))
}

/// Fails for source code, XML and other structured text, whose lines are no names.
fn refuse_markup(lines: &[Line]) -> Result<(), String> {
    // The alphabet of a text reader has brackets among its classes.
    let letters = lines.iter().filter(|line| line.text.chars().count() == 1);
    let is_alphabet = lines.len() >= 10 && 4 * letters.count() > 3 * lines.len();
    let is_markup = |line: &&Line| {
        let text = line.text.trim_end_matches([',', ';']);
        let only_closes = !text.is_empty() && text.chars().all(|letter| "}])".contains(letter));
        let is_xml = text.contains("</") || text.contains("<?xml") || text.ends_with("/>");
        let assigns = ["= [", "=[", "= {", "={", "= \"", "= '"];
        let is_code = assigns.iter().any(|code| text.contains(code));
        only_closes || is_xml || is_code || text.ends_with(['{', '['])
    };
    match lines.iter().find(is_markup) {
        Some(Line { position, text }) if !is_alphabet => Err(format!(
            "line {}, {:?}, is no name of a class; give one name on each line, or CSV, JSON, YAML \
             or a pbtxt label map",
            position + 1,
            text.chars().take(60).collect::<String>()
        )),
        _ => Ok(()),
    }
}

/// Splits `0 cat`, `0: cat`, `0 - cat`, `1. cat` or `0,cat`. An id alone has an empty name.
fn split_id(line: &str) -> Option<(usize, &str)> {
    let (id, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => line.split_at(
            line.find(|letter: char| !letter.is_ascii_digit())
                .unwrap_or(line.len()),
        ),
    };
    let id = id.parse().ok()?;
    let marks = [":", ",", ";", "=", "- ", ". ", ") "];
    let after = |mark| rest.trim_start().strip_prefix(mark);
    let name = marks
        .into_iter()
        .find_map(after)
        .unwrap_or(rest)
        .trim_start();
    // A spreadsheet may end rows with empty cells.
    (rest.is_empty() || name.len() < rest.len()).then_some((id, name.trim_end_matches([',', ';'])))
}

/// Undoes a spreadsheet's quoting, as of `"tench, Tinca tinca"`.
fn unquoted(name: &str) -> Option<String> {
    let inner = name.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
}
