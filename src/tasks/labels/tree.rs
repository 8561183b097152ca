//! Label files and model descriptions in JSON, in YAML, or as Python prints them.

use itertools::Itertools;
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

/// The keys under which a larger document keeps its classes, likeliest first.
const NAME_KEYS: [&str; 14] = [
    "names",
    "id2label",
    "labels",
    "class_names",
    "classes",
    "categories",
    "label_map",
    "labelmap",
    "label_names",
    "class_indices",
    "label2id",
    "class_to_idx",
    "idx_to_class",
    "index_to_class",
];
/// Other keys that mark a data set's YAML.
const DATA_SET_KEYS: [&str; 4] = ["nc", "path", "train", "val"];
const MAX_DEPTH: usize = 32;

/// Whether the text is structured, and not a name on each line.
pub fn is_tree(text: &str) -> bool {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let lines = lines
        .filter(|line| !line.trim_start().starts_with('#') && !line.starts_with("//"))
        .collect_vec();
    let Some(first) = lines.first().map(|line| line.trim()) else {
        return false;
    };
    // As `[unknown]` may lead a list of names.
    let is_bracketed_name = lines.len() > 1 && first.ends_with(']');
    let has_known_key = |line: &&str| {
        let key = line.split_once(':').map_or("", |(key, _)| key.trim());
        NAME_KEYS.contains(&key) || DATA_SET_KEYS.contains(&key)
    };
    let is_item = |line: &&str| line.trim_start().starts_with("- ");
    let is_pair = |line: &&str| {
        line.split_once(": ").is_some_and(|(key, value)| {
            let is_quoted = value.trim_start().starts_with(['\'', '"']);
            let is_id = |text: &str| text.trim().parse::<usize>().is_ok();
            if is_id(key) { is_quoted } else { is_id(value) }
        })
    };
    (first.starts_with(['{', '[']) && !is_bracketed_name)
        || first == "---"
        || lines.iter().any(has_known_key)
        || lines.iter().all(is_item)
        || lines.iter().all(is_pair)
}

/// YAML's scalars all become strings, so that a class may be called `no` or `007`.
pub fn parse(text: &str) -> Result<Value, String> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let text = &lines.map(with_plain_spaces).join("\n");
    let json_error = match serde_json::from_str(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if !text.trim_start().starts_with(['{', '[']) {
        let tree = YamlReader::new(text, Dialect::Yaml).document();
        return tree.map_err(|cause| format!("it is not valid YAML: {cause}"));
    }
    // What Python prints is YAML's flow style, but for the backslashes in single quotes.
    let mut parts = text.split(r"\\").map(|part| part.replace(r"\'", "''"));
    let tree = YamlReader::new(&parts.join(r"\\"), Dialect::Python).document();
    tree.map_err(|_| format!("it is not valid JSON: {json_error}"))
}

/// Editors indent with tabs, and web pages put no-break spaces after keys. YAML allows neither.
fn with_plain_spaces(line: &str) -> String {
    let content = line.trim_start_matches([' ', '\t', '\u{a0}']);
    let indent = &line[..line.len() - content.len()];
    indent.replace('\t', "  ").replace('\u{a0}', " ") + &content.replacen(":\u{a0}", ": ", 1)
}

#[derive(PartialEq)]
enum Dialect {
    Yaml,
    Python,
}

struct YamlReader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    dialect: Dialect,
}

impl<'a> YamlReader<'a> {
    fn new(text: &'a str, dialect: Dialect) -> YamlReader<'a> {
        YamlReader {
            parser: Parser::new_from_str(text),
            dialect,
        }
    }

    fn event(&mut self) -> Result<Event<'a>, String> {
        let parsed = self.parser.next().ok_or("it ends early")?;
        Ok(parsed.map_err(|error| error.to_string())?.0)
    }

    fn document(&mut self) -> Result<Value, String> {
        let value = self.value(0)?.ok_or("it is empty")?;
        // Whatever follows the value is reported here.
        self.event()?;
        Ok(value)
    }

    /// `None` at the end of a list or a map.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply".into());
        }
        let value = match self.event()? {
            Event::StreamStart | Event::DocumentStart(_) => return self.value(depth),
            Event::Scalar(text, ScalarStyle::SingleQuoted, ..)
                if self.dialect == Dialect::Python =>
            {
                text.replace(r"\\", r"\").into()
            }
            Event::Scalar(text, ..) => text.into(),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = self.value(depth + 1)? {
                    items.push(item);
                }
                items.into()
            }
            Event::MappingStart(..) => self.map(depth + 1)?.into(),
            Event::Alias(_) => Value::Null,
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn map(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        while let Some(key) = self.value(depth)? {
            let key = text(&key).unwrap_or_default();
            let value = self.value(depth)?.unwrap_or_default();
            let is_repeated = map.insert(key.clone(), value).is_some();
            if is_repeated && key.parse::<usize>().is_ok() {
                return Err(format!("the id {key} stands more than once"));
            }
        }
        Ok(map)
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn id(value: &Value) -> Option<usize> {
    text(value)?.trim().parse().ok()
}

/// The id and the name of each class of a document.
pub fn names(document: &Value) -> Result<Vec<(usize, String)>, String> {
    let keyed = NAME_KEYS.iter().filter_map(|&key| document.get(key));
    let classes = keyed
        .chain([document])
        .find(|value| value.is_array() || value.is_object());
    let names = match classes {
        Some(Value::Array(items)) => from_list(items),
        Some(Value::Object(map)) if !is_data_set(map) => from_map(map),
        _ => None,
    };
    let names = names.ok_or(
        "it has no list of names and no map between ids and names, whether alone or under the key \
         `names`",
    )?;
    match names.iter().map(|&(id, _)| id).duplicates().next() {
        Some(id) => Err(format!("the id {id} stands more than once")),
        None => {
            let trimmed = names
                .into_iter()
                .map(|(id, name)| (id, name.trim_end_matches('\0').trim().to_owned()));
            Ok(trimmed.filter(|(_, name)| !name.is_empty()).collect())
        }
    }
}

fn is_data_set(map: &Map<String, Value>) -> bool {
    map.contains_key("nc") && map.values().all(|value| id(value) != Some(0))
}

/// A name alone, a record with one, or ImageNet's pair of a synset and a name.
fn name(value: &Value) -> Option<String> {
    const KEYS: [&str; 5] = ["display_name", "name", "class_name", "label", "class"];
    match value {
        Value::Object(record) => KEYS.iter().find_map(|&key| text(record.get(key)?)),
        Value::Array(pair) if pair.len() == 2 => pair[1].as_str().map(str::to_owned),
        _ => text(value),
    }
}

fn from_list(items: &[Value]) -> Option<Vec<(usize, String)>> {
    const KEYS: [&str; 3] = ["index", "id", "class_id"];
    let entry = |(position, item): (usize, &Value)| {
        let stated = KEYS.iter().find_map(|&key| id(item.get(key)?));
        let stated = stated.or_else(|| id(item.get(0)?));
        Some((stated.unwrap_or(position), name(item)?))
    };
    let named = items.iter().enumerate().filter(|(_, item)| !item.is_null());
    named.map(entry).collect()
}

fn from_map(map: &Map<String, Value>) -> Option<Vec<(usize, String)>> {
    // A few other keys may hold notes.
    let by_id = || {
        let numbered = map
            .iter()
            .filter_map(|(key, value)| Some((key.trim().parse().ok()?, value)));
        let named = numbered.clone().filter(|(_, value)| !value.is_null());
        let names: Option<Vec<_>> = named.map(|(id, value)| Some((id, name(value)?))).collect();
        names.filter(|_| 2 * numbered.count() > map.len())
    };
    let by_name = || {
        let entry = |(key, value): (&String, _)| Some((id(value)?, key.clone()));
        let names = map.iter().map(entry).collect::<Option<Vec<_>>>()?;
        // Other maps of numbers, such as settings, do not start at 0 or 1.
        names.iter().any(|&(id, _)| id <= 1).then_some(names)
    };
    let has_other_keys = map.keys().any(|key| key.trim().parse::<usize>().is_err());
    // Keras's classes are named by folders, which may be called `10` and `20`.
    if has_other_keys || map.values().all(Value::is_number) {
        by_name().or_else(by_id)
    } else {
        by_id().or_else(by_name)
    }
}
