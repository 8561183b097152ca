//! Label files that are tables, with a header or with one column of ids.

use csv_core::{ReadFieldResult, ReaderBuilder};
use itertools::Itertools;

/// Headings of the column of ids, likeliest first.
const ID_HEADINGS: [&str; 10] = [
    "index",
    "classindex",
    "labelindex",
    "idx",
    "id",
    "classid",
    "labelid",
    "categoryid",
    "label",
    "class",
];
/// Headings of the column of names, likeliest first.
const NAME_HEADINGS: [&str; 9] = [
    "displayname",
    "name",
    "classname",
    "labelname",
    "categoryname",
    "commonname",
    "label",
    "class",
    "category",
];
/// A title and a few notes may stand above the header.
const HEADER_ROWS: usize = 8;

const DELIMITERS: [u8; 4] = *b",;\t|";

type Row = Vec<String>;

pub struct Table {
    pub names: Vec<(usize, String)>,
    /// A header without any known heading. It may be a class whose id is damaged.
    pub doubtful_header: Option<String>,
}

/// `None` if the text is no such table.
pub fn read(text: &str) -> Result<Option<Table>, String> {
    let headless = |names| Table {
        names,
        doubtful_header: None,
    };
    for delimiter in DELIMITERS {
        if !text.as_bytes().contains(&delimiter) {
            continue;
        }
        let rows = rows(text, delimiter);
        if let Some(position) = (0..rows.len().min(HEADER_ROWS)).find(|&at| is_header(&rows, at)) {
            let header = &rows[position];
            let is_known = |cell: &String| {
                let heading = heading(cell);
                ID_HEADINGS.contains(&&*heading) || NAME_HEADINGS.contains(&&*heading)
            };
            return Ok(Some(Table {
                names: under_header(header, &rows[position + 1..])?,
                doubtful_header: (!header.iter().any(is_known)).then(|| header.join(", ")),
            }));
        }
        if let Some(names) = with_ids_last(&rows) {
            return Ok(Some(headless(names)));
        }
    }
    Ok(with_ids_last(&rows(text, b':')).map(headless))
}

/// Whether it is one column of ids, as its heading or its kind of file says. Elsewhere numbers
/// are names, as the ten digits always are.
pub fn has_only_ids(text: &str, extension: &str) -> bool {
    let mut cells = text
        .lines()
        .map(|line| line.trim().trim_matches('"'))
        .peekable();
    let heads_ids = |cell: &&str| {
        let heading = heading(cell);
        ID_HEADINGS.contains(&&*heading) && !NAME_HEADINGS.contains(&&*heading)
    };
    let is_headed = cells.next_if(heads_ids).is_some();
    let Some(ids) = cells.map(id).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let counts_from = |first| ids.iter().copied().eq(first..first + ids.len());
    let counts_up = (counts_from(0) && ids.len() != 10) || counts_from(1);
    is_headed || (counts_up && matches!(extension, "csv" | "tsv"))
}

/// The trimmed cells of the rows that are not empty.
fn rows(text: &str, delimiter: u8) -> Vec<Row> {
    // People put a space before a cell's opening quote, which would make the quote part of it.
    let delimiter_letter = char::from(delimiter);
    let text = text.replace(
        &format!("{delimiter_letter} \""),
        &format!("{delimiter_letter}\""),
    );
    let text = text + "\n";
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut input = text.as_bytes();
    let mut cell = vec![0; input.len()];
    let mut rows = Vec::new();
    let mut row = Row::new();
    loop {
        let (result, read, written) = reader.read_field(input, &mut cell);
        input = &input[read..];
        let record_end = match result {
            ReadFieldResult::Field { record_end } => record_end,
            ReadFieldResult::InputEmpty => continue,
            ReadFieldResult::OutputFull | ReadFieldResult::End => return rows,
        };
        row.push(String::from_utf8_lossy(&cell[..written]).trim().to_owned());
        if record_end {
            let row = std::mem::take(&mut row);
            rows.extend((filled_cells(&row) > 0).then_some(row));
        }
    }
}

fn filled_cells(row: &Row) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

fn cell(row: &Row, column: usize) -> &str {
    row.get(column).map_or("", String::as_str)
}

/// A spreadsheet or NumPy may write the id 3 as `3.0` or `3E+00`, and a Japanese keyboard as `３`.
fn id(cell: &str) -> Option<usize> {
    let plain = |letter: char| match letter {
        '０'..='９' => char::from(b'0' + (letter as u32 - '０' as u32) as u8),
        ',' => '.',
        other => other,
    };
    let text: String = cell.chars().map(plain).collect();
    let may_be_thousands = text
        .split_once('.')
        .is_some_and(|(_, fraction)| fraction.len() == 3);
    let number: f64 = text.parse().ok()?;
    let is_id = number.fract() == 0.0 && (0.0..1e15).contains(&number) && !may_be_thousands;
    is_id.then_some(number as usize)
}

fn heading(cell: &str) -> String {
    let letters = cell.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

fn has_number(row: &Row) -> bool {
    row.iter().any(|cell| id(cell).is_some())
}

/// A row without a number, above numbered rows; or one that heads a column of names.
fn is_header(rows: &[Row], position: usize) -> bool {
    let row = &rows[position];
    let has_heading = |headings: &[&str], cell: &String| headings.contains(&&*heading(cell));
    let heads_both = row
        .iter()
        .any(|cell| has_heading(&ID_HEADINGS, cell) && !has_heading(&NAME_HEADINGS, cell))
        && row.iter().any(|cell| has_heading(&NAME_HEADINGS, cell));
    if heads_both && !rows[..position].iter().any(is_data) {
        return true;
    }
    let Some(next) = rows.get(position + 1) else {
        return false;
    };
    if row.len() < 2 || filled_cells(next) < 2 || rows[..=position].iter().any(is_data) {
        return false;
    }
    let heads_names = row.iter().any(|cell| has_heading(&NAME_HEADINGS, cell));
    let body = &rows[position + 1..];
    let is_numbered = 2 * body.iter().filter(|row| has_number(row)).count() > body.len();
    let heads_numbers = has_number(next) && is_numbered && filled_cells(row) >= 2;
    heads_names || heads_numbers
}

fn is_data(row: &Row) -> bool {
    filled_cells(row) >= 2 && has_number(row)
}

fn under_header(header: &Row, body: &[Row]) -> Result<Vec<(usize, String)>, String> {
    if body.iter().all(|row| filled_cells(row) < 2) {
        return Err(format!(
            "there are no ids and names under the header {:?}",
            header.join(", ")
        ));
    }
    let is_numeric = |column| {
        let numbers = body.iter().filter(|row| id(cell(row, column)).is_some());
        2 * numbers.count() > body.len()
    };
    let is_filled = |&column: &usize| body.iter().any(|row| !cell(row, column).is_empty());
    /// Bounds the work for a file that is one long row.
    const MOST_COLUMNS: usize = 256;
    let columns = (0..header.len().min(MOST_COLUMNS))
        .filter(is_filled)
        .collect_vec();
    let headed = |headings: &[&str], columns: &[usize]| {
        let has = |wanted: &str, column: usize| heading(&header[column]) == wanted;
        let find = |wanted: &&str| columns.iter().copied().find(|&column| has(wanted, column));
        headings.iter().find_map(find)
    };
    let unclear = |what: &str, heading: &str| {
        format!(
            "the header {:?} does not say which column has the {what}; call that one `{heading}`",
            header.join(", ")
        )
    };

    let numeric = columns
        .iter()
        .copied()
        .filter(|&column| is_numeric(column))
        .collect_vec();
    // Other numbers, such as counts and colours, are not ids.
    let could_be_ids = |&column: &usize| {
        let mut numbers = body.iter().filter_map(|row| id(cell(row, column)));
        let highest = numbers.clone().max().unwrap_or_default();
        let is_dense = (body.len() / 2..=2 * body.len()).contains(&highest);
        column == columns[0] || (is_dense && numbers.any(|number| number <= 1))
    };
    let ids = headed(&ID_HEADINGS, &numeric).or(numeric.iter().copied().find(could_be_ids));
    let others = columns
        .iter()
        .copied()
        .filter(|&column| Some(column) != ids)
        .collect_vec();
    let texts = others
        .iter()
        .copied()
        .filter(|column| !numeric.contains(column))
        .collect_vec();
    let names = headed(&NAME_HEADINGS, &texts)
        .or(headed(&NAME_HEADINGS, &others))
        .or(texts.iter().copied().exactly_one().ok())
        .or(others.iter().copied().exactly_one().ok())
        .ok_or_else(|| unclear("names", "name"))?;

    let mut entries = Vec::new();
    for (position, row) in body.iter().enumerate() {
        let index = ids.map_or(Some(position), |column| id(cell(row, column)));
        let index = index.ok_or_else(|| format!("the row {:?} has no id", row.join(", ")))?;
        entries.push((index, name(header, row, names)?));
    }
    if let Some(id) = entries.iter().map(|&(id, _)| id).duplicates().next() {
        return Err(format!("the id {id} stands on more than one line"));
    }
    entries.retain(|(_, name)| !name.is_empty());
    Ok(entries)
}

/// A cell beyond the header shows that a name holds the delimiter without quotes.
fn name(header: &Row, row: &Row, column: usize) -> Result<String, String> {
    if row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
        return Err(format!(
            "the row {:?} has more cells than the header; put quotes around its name",
            row.join(", ")
        ));
    }
    Ok(cell(row, column).to_owned())
}

/// Rows such as `0,cat`, below any title and notes.
pub fn with_ids_first(text: &str) -> Result<Option<Vec<(usize, String)>>, String> {
    let is_entry = |row: &Row| row.len() >= 2 && id(&row[0]).is_some();
    let is_note = |row: &Row| {
        row[0].starts_with('#') || (filled_cells(row) == 1 && !row[0].is_empty() && !is_entry(row))
    };
    for delimiter in DELIMITERS {
        let rows = rows(text, delimiter);
        let body = &rows[rows
            .iter()
            .take(HEADER_ROWS)
            .take_while(|row| is_note(row))
            .count()..];
        let ids = body
            .iter()
            .filter(|row| is_entry(row))
            .filter_map(|row| id(&row[0]));
        if 2 * ids.clone().count() > body.len() && ids.min().is_some_and(|lowest| lowest <= 1) {
            return under_header(&["id", "name"].map(String::from).to_vec(), body).map(Some);
        }
    }
    Ok(None)
}

/// Rows such as `cat,0`.
fn with_ids_last(rows: &[Row]) -> Option<Vec<(usize, String)>> {
    let entry = |row: &Row| match &row[..] {
        [name, index] if id(name).is_none() => Some((id(index)?, name.clone())),
        _ => None,
    };
    let entries = rows.iter().map(entry).collect::<Option<Vec<_>>>()?;
    let ids = || entries.iter().map(|&(id, _)| id);
    (ids().min()? <= 1 && ids().all_unique()).then_some(entries)
}
