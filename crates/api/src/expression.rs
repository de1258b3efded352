//! Evaluates the conditions of a Task's branches. The language has Chaos Mesh's comparison, boolean
//! and string operators, and the variables `exitCode` and `stdout`.
//!
//! Evaluation never short-circuits, so one evaluation finds every error in an expression before any
//! Task has run.

use std::iter::Peekable;
use std::rc::Rc;
use std::vec::IntoIter;

use crate::check::Comparison;
use crate::pattern;

const MAX_DEPTH: usize = 32;
const SYMBOLS: [&str; 15] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "(", ")", "[", "]", ",", "-",
];
const SUPPORTED: &str =
    "the operators are == != < <= > >= and or not in contains startsWith endsWith matches";

#[derive(Clone, Debug, PartialEq, PartialOrd)]
enum Value {
    Bool(bool),
    Number(f64),
    /// The text is shared, since an expression may name a long log many times.
    Text(Rc<str>),
    List(Vec<Value>),
}

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Word(String),
    Literal(Value),
}

/// Finds the errors in an expression. It searches no text, so its cost follows its length.
pub fn validate(expression: &str) -> Result<(), String> {
    run(expression, 0, None, &|| false).map(drop)
}

/// Evaluates an expression for a Task's result. An empty expression is true.
pub fn evaluate(expression: &str, exit_code: i32, stdout: &str) -> Result<bool, String> {
    evaluate_until(expression, exit_code, stdout, &|| false)
}

/// Evaluates as [`evaluate`] does, and fails soon after `should_stop` turns true.
pub fn evaluate_until(
    expression: &str,
    exit_code: i32,
    stdout: &str,
    should_stop: &dyn Fn() -> bool,
) -> Result<bool, String> {
    run(expression, exit_code, Some(stdout), should_stop)
}

fn run(
    expression: &str,
    exit_code: i32,
    stdout: Option<&str>,
    should_stop: &dyn Fn() -> bool,
) -> Result<bool, String> {
    let mut parser = Parser {
        tokens: tokens(expression)?.into_iter().peekable(),
        exit_code,
        stdout: stdout.unwrap_or_default().into(),
        searches: stdout.is_some(),
        should_stop,
    };
    if parser.tokens.peek().is_none() {
        return Ok(true);
    }
    let value = parser.or(0)?;
    parser
        .tokens
        .next()
        .map_or_else(|| as_bool(&value), |token| Err(unexpected(Some(token))))
}

fn tokens(mut text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    while let Some(first) = {
        text = text.trim_start();
        text.chars().next()
    } {
        let word = &text[..text
            .find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c))
            .unwrap_or(text.len())];
        let (token, length) = match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => (Token::Word((*symbol).into()), symbol.len()),
            None if matches!(first, '"' | '\'') => quoted(text, first)?,
            None if word.is_empty() => {
                return Err(format!("{first} is not supported; {SUPPORTED}"));
            }
            None => match word.parse() {
                Ok(number) if first.is_ascii_digit() => {
                    (Token::Literal(Value::Number(number)), word.len())
                }
                _ => (Token::Word(word.into()), word.len()),
            },
        };
        tokens.push(token);
        text = &text[length..];
    }
    Ok(tokens)
}

fn quoted(text: &str, quote: char) -> Result<(Token, usize), String> {
    let mut chars = text.char_indices().skip(1);
    let mut value = String::new();
    while let Some((at, next)) = chars.next() {
        value.push(match next {
            _ if next == quote => return Ok((Token::Literal(Value::Text(value.into())), at + 1)),
            '\\' => match chars.next().map(|(_, escaped)| escaped) {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some(same @ ('\\' | '"' | '\'')) => same,
                _ => {
                    return Err(
                        "a backslash must be doubled, or come before n, r, t or a quote".into(),
                    );
                }
            },
            _ => next,
        });
    }
    Err("a quote is not closed".into())
}

fn unexpected(token: Option<Token>) -> String {
    match token {
        Some(Token::Word(word)) => {
            format!(
                "{word} is not supported there; the variables are exitCode and stdout, \
                 and {SUPPORTED}"
            )
        }
        Some(Token::Literal(_)) => "an operator is missing between two values".into(),
        None => "it ends too soon".into(),
    }
}

fn as_bool(value: &Value) -> Result<bool, String> {
    if let Value::Bool(holds) = value {
        Ok(*holds)
    } else {
        Err("a condition must be true or false, such as exitCode == 0".into())
    }
}

fn have_same_type(left: &Value, right: &Value) -> bool {
    std::mem::discriminant(left) == std::mem::discriminant(right)
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<Token>>,
    exit_code: i32,
    stdout: Rc<str>,
    /// Whether `matches` looks at its text. If not, it only checks its pattern.
    searches: bool,
    should_stop: &'a dyn Fn() -> bool,
}

impl Parser<'_> {
    fn take(&mut self, words: &[&'static str]) -> Option<&'static str> {
        let Token::Word(next) = self.tokens.peek()? else {
            return None;
        };
        words
            .iter()
            .find(|word| *word == next)
            .copied()
            .inspect(|_| _ = self.tokens.next())
    }

    fn expect(&mut self, word: &'static str) -> Result<(), String> {
        self.take(&[word])
            .map(drop)
            .ok_or_else(|| unexpected(self.tokens.next()))
    }

    fn or(&mut self, depth: usize) -> Result<Value, String> {
        let mut value = self.and(depth)?;
        while self.take(&["or", "||"]).is_some() {
            value = Value::Bool(as_bool(&value)? | as_bool(&self.and(depth)?)?);
        }
        Ok(value)
    }

    fn and(&mut self, depth: usize) -> Result<Value, String> {
        let mut value = self.comparison(depth)?;
        while self.take(&["and", "&&"]).is_some() {
            value = Value::Bool(as_bool(&value)? & as_bool(&self.comparison(depth)?)?);
        }
        Ok(value)
    }

    fn comparison(&mut self, depth: usize) -> Result<Value, String> {
        if (self.should_stop)() {
            return Err(pattern::STOPPED.into());
        }
        let left = self.operand(depth)?;
        let Some(operator) = self.take(&[
            "==",
            "!=",
            "<",
            "<=",
            ">",
            ">=",
            "in",
            "not",
            "contains",
            "startsWith",
            "endsWith",
            "matches",
        ]) else {
            return Ok(left);
        };
        if operator == "not" {
            self.expect("in")?;
        }
        if operator == "matches" && !matches!(self.tokens.peek(), Some(Token::Literal(_))) {
            return Err("matches needs a pattern in quotes".into());
        }
        Ok(Value::Bool(
            match (operator, &left, &self.operand(depth)?) {
                ("in" | "not", _, Value::List(items))
                    if items.iter().all(|item| have_same_type(item, &left)) =>
                {
                    items.contains(&left) == (operator == "in")
                }
                ("contains", Value::Text(text), Value::Text(part)) => text.contains(&**part),
                ("startsWith", Value::Text(text), Value::Text(part)) => text.starts_with(&**part),
                ("endsWith", Value::Text(text), Value::Text(part)) => text.ends_with(&**part),
                ("matches", Value::Text(text), Value::Text(pattern)) => {
                    let text = if self.searches { text } else { "" };
                    pattern::is_match(pattern, text, self.should_stop)?
                }
                (_, left, right) => {
                    let comparison = crate::parse::<Comparison>(&operator.into())
                        .ok()
                        .filter(|_| have_same_type(left, right));
                    comparison
                        .ok_or_else(|| {
                            format!(
                                "{operator} cannot take these two; \
                             exitCode is a number and stdout is text"
                            )
                        })?
                        .holds(left, right)
                }
            },
        ))
    }

    fn operand(&mut self, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        Ok(
            match self.take(&[
                "not", "!", "-", "(", "[", "true", "false", "exitCode", "stdout",
            ]) {
                Some("not" | "!") => Value::Bool(!as_bool(&self.operand(depth + 1)?)?),
                Some("-") => match self.operand(depth + 1)? {
                    Value::Number(number) => Value::Number(-number),
                    _ => return Err("- needs a number".into()),
                },
                Some("(") => {
                    let value = self.or(depth + 1)?;
                    self.expect(")").map(|()| value)?
                }
                Some("[") => {
                    let mut items = vec![self.or(depth + 1)?];
                    while self.take(&[","]).is_some() {
                        items.push(self.or(depth + 1)?);
                    }
                    self.expect("]").map(|()| Value::List(items))?
                }
                Some("exitCode") => Value::Number(self.exit_code.into()),
                Some("stdout") => Value::Text(self.stdout.clone()),
                Some(word) => Value::Bool(word == "true"),
                None => match self.tokens.next() {
                    Some(Token::Literal(value)) => value,
                    other => return Err(unexpected(other)),
                },
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::property_testing::{TEXT_CASES, config, text_from};

    #[test]
    fn each_operator_works_and_others_are_refused() {
        for (expression, expected) in [
            ("", Ok(true)),
            (r#"exitCode == 2 && stdout == "lag: 5""#, Ok(true)),
            (
                "exitCode != 2 or exitCode > -1 and not (stdout contains 'x')",
                Ok(true),
            ),
            ("true || false && false", Ok(true)),
            ("exitCode in [0, 1] || exitCode not in [2]", Ok(false)),
            (
                r"stdout startsWith 'lag' and stdout endsWith '5' and stdout matches '\\d$'",
                Ok(true),
            ),
            ("exitCode + 1 == 3", Err("+ is not supported")),
            ("len(stdout) > 0", Err("len is not supported")),
            ("true || exitCode == '2'", Err("== cannot take")),
            (
                "stdout matches '(a{99}){99}'",
                Err("\"(a{99}){99}\" is no regular expression, or is too large"),
            ),
            ("exitCode", Err("a condition must be")),
            ("stdout matches '('", Err("\"(\" is no regular")),
        ] {
            let found = evaluate(expression, 2, "lag: 5");
            assert!(
                found
                    .clone()
                    .map_err(|error| expected.is_err_and(|start| error.starts_with(start)))
                    == expected.map_err(|_| true),
                "{expression}: {found:?}"
            );
        }
    }

    const PIECES: &[&str] = &[
        "exitCode",
        "stdout",
        " ",
        " matches ",
        " in ",
        "==",
        "<",
        "||",
        "!",
        "(",
        ")",
        "[",
        "]",
        "'",
        "\\",
        "1",
        "-",
        "é",
        "true",
    ];

    #[test]
    fn validation_does_not_search_a_text_in_quotes() {
        let expression = "'a' matches 'a'";
        assert_eq!(evaluate(expression, 0, ""), Ok(true));
        assert_eq!(run(expression, 0, None, &|| false), Ok(false));
    }

    proptest! {
        #![proptest_config(config(TEXT_CASES))]

        #[test]
        fn whether_an_expression_is_valid_does_not_depend_on_the_task(text in text_from(PIECES)) {
            prop_assert_eq!(validate(&text).is_ok(), evaluate(&text, 1, "(é").is_ok());
        }
    }
}
