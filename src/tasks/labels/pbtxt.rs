//! The label maps of TensorFlow's Object Detection API, in protobuf's text format.
//!
//! The libraries for that format need a compiled schema, and a long build.

use std::{collections::BTreeMap, iter::Peekable, str::Chars};

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Open,
    Close,
}

struct Tokens<'a> {
    letters: Peekable<Chars<'a>>,
    line: usize,
}

#[derive(Default)]
struct Item {
    id: Option<usize>,
    name: Option<String>,
    display_name: Option<String>,
}

pub fn is_label_map(text: &str) -> bool {
    let mut tokens = Tokens::new(text);
    tokens.next() == Ok(Some(Token::Word("item".into()))) && tokens.next() == Ok(Some(Token::Open))
}

/// The id and the name of each item.
pub fn read(text: &str) -> Result<Vec<(usize, String)>, String> {
    let mut tokens = Tokens::new(text);
    let items = tokens.items();
    items.map_err(|cause| format!("line {} of the label map: {cause}", tokens.line))
}

impl Tokens<'_> {
    fn new(text: &str) -> Tokens<'_> {
        Tokens {
            letters: text.chars().peekable(),
            line: 1,
        }
    }

    fn items(&mut self) -> Result<Vec<(usize, String)>, String> {
        let mut names = BTreeMap::new();
        while let Some(token) = self.next()? {
            if token != Token::Word("item".into()) || self.required()? != Token::Open {
                return Err("expected `item {`".into());
            }
            let item = self.item()?;
            let id = item.id.ok_or("an item has no id")?;
            let name = item.display_name.or(item.name);
            if names
                .insert(id, name.ok_or("an item has no name")?)
                .is_some()
            {
                return Err(format!("the id {id} stands in more than one item"));
            }
        }
        Ok(names.into_iter().collect())
    }

    fn item(&mut self) -> Result<Item, String> {
        let mut item = Item::default();
        loop {
            let field = match self.required()? {
                Token::Word(field) => field,
                Token::Close => return Ok(item),
                _ => return Err("expected the name of a field".into()),
            };
            let value = match self.required()? {
                Token::Word(value) | Token::Quoted(value) => value,
                Token::Open if field == "item" => return Err("an item lacks its `}`".into()),
                Token::Open => {
                    self.skip_block()?;
                    continue;
                }
                Token::Close => return Err(format!("`{field}` has no value")),
            };
            match &*field {
                "id" => item.id = Some(value.parse().map_err(|_| format!("{value:?} is no id"))?),
                "name" => item.name = Some(value),
                "display_name" => item.display_name = Some(value),
                _ => {}
            }
        }
    }

    /// Keypoints, for one, have ids of their own.
    fn skip_block(&mut self) -> Result<(), String> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.required()? {
                Token::Open => depth += 1,
                Token::Close => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn required(&mut self) -> Result<Token, String> {
        self.next()?.ok_or_else(|| "it ends inside an item".into())
    }

    /// Colons, commas and semicolons are optional, so they count as space.
    fn next(&mut self) -> Result<Option<Token>, String> {
        let is_word = |letter: &char| letter.is_alphanumeric() || "_-+.".contains(*letter);
        while let Some(letter) = self.letters.next() {
            match letter {
                '\n' => self.line += 1,
                '#' => while self.letters.next_if(|&letter| letter != '\n').is_some() {},
                '{' | '<' | '[' => return Ok(Some(Token::Open)),
                '}' | '>' | ']' => return Ok(Some(Token::Close)),
                '"' | '\'' => return self.quoted(letter).map(Some),
                ':' | ',' | ';' => {}
                _ if letter.is_whitespace() => {}
                _ if is_word(&letter) => {
                    let mut word = letter.to_string();
                    word.extend(std::iter::from_fn(|| self.letters.next_if(is_word)));
                    return Ok(Some(Token::Word(word)));
                }
                _ => return Err(format!("{letter:?} is out of place")),
            }
        }
        Ok(None)
    }

    fn quoted(&mut self, quote: char) -> Result<Token, String> {
        let mut bytes = Vec::new();
        loop {
            let letter = self.letters.next_if(|&letter| letter != '\n');
            match letter.ok_or("a quote is not closed")? {
                letter if letter == quote => break,
                '\\' => self.escape(&mut bytes).ok_or("an escape is not valid")?,
                letter => push_letter(&mut bytes, letter),
            }
        }
        Ok(Token::Quoted(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Protobuf writes each byte of a letter outside ASCII in octal.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if let Some(byte) = self.digits(8, 3) {
            bytes.push(byte.try_into().ok()?);
            return Some(());
        }
        match self.letters.next()? {
            'x' => bytes.push(self.digits(16, 2)? as u8),
            'u' => push_letter(bytes, char::from_u32(self.digits(16, 4)?)?),
            'n' => bytes.push(b'\n'),
            't' => bytes.push(b'\t'),
            letter => push_letter(bytes, letter),
        }
        Some(())
    }

    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let digits = std::iter::from_fn(|| self.letters.next_if(|letter| letter.is_digit(radix)));
        u32::from_str_radix(&digits.take(most).collect::<String>(), radix).ok()
    }
}

fn push_letter(bytes: &mut Vec<u8>, letter: char) {
    bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes());
}
