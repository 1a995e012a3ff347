//! The command in a message to `-request`.
//!
//! It is a line of its own, so that "please do not unsubscribe me" is none. What was typed in the
//! text comes before the subject, which a reply inherits.

use pepsi_features::list::request::Wish;

/// Room for a greeting.
const SEARCHED_LINES: usize = 10;
/// They may stand around a command.
const FILLERS: &[&str] = &["re", "aw", "please", "me", "set"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Help,
    Wish(Wish),
}

pub fn find(subject: &str, text: &str) -> Option<Command> {
    text.lines().take(SEARCHED_LINES).chain([subject]).find_map(parse)
}

fn parse(line: &str) -> Option<Command> {
    let line = line.to_lowercase();
    let words = line.split_whitespace().map(|it| it.trim_matches(['"', '.', ',', ':', '!']));
    let wish = match Vec::from_iter(words.filter(|word| !FILLERS.contains(word)))[..] {
        ["help" | "info"] => return Some(Command::Help),
        ["subscribe" | "join"] => Wish::Subscribe,
        ["subscribe" | "join", "digest"] => Wish::SubscribeToDigest,
        ["unsubscribe" | "leave" | "signoff"] => Wish::Unsubscribe,
        ["pause" | "nomail"] => Wish::Pause,
        ["resume" | "nodigest"] | ["digest", "off"] => Wish::Resume,
        ["digest"] | ["digest", "on"] => Wish::Digest,
        _ => return None,
    };
    Some(Command::Wish(wish))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_a_line_of_its_own() {
        let wish = |wish| Some(Command::Wish(wish));
        assert_eq!(find("Re: HELP", ""), Some(Command::Help));
        assert_eq!(find("help", "Hi,\n\nPlease unsubscribe me!"), wish(Wish::Unsubscribe));
        assert_eq!(find("set digest off", "Thanks"), wish(Wish::Resume));
        assert_eq!(find("do not unsubscribe me", "unsubscribe bo@far.test\n* pause"), None);
    }
}
