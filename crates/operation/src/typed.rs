//! Values as people type and paste them.

use pepsi_config::Value;

const UNITS: [(&[&str], &str); 5] = [
    (&["sec", "second"], "s"),
    (&["min", "minute"], "m"),
    (&["hr", "hour"], "h"),
    (&["day"], "d"),
    (&["week"], "w"),
];

/// Like [`Value::from_text`], but it also takes `Bo <bo@far.test>` and `2 hours`.
pub fn parse_typed<T: Value>(text: &str) -> Result<T, String> {
    let text = text.trim();
    T::from_text(text).or_else(|reason| {
        let plain = address_in(text).or_else(|| duration_in(text)).or_else(|| number_in(text));
        plain.and_then(|plain| T::from_text(&plain).ok()).ok_or(reason)
    })
}

/// Of several, none is taken.
fn address_in(text: &str) -> Option<String> {
    let Some((name, address)) = text.strip_suffix('>').and_then(|it| it.split_once('<')) else {
        return text.strip_prefix("mailto:").map(str::to_owned);
    };
    let are_several = address.contains('<') || (name.contains('@') && name.contains([',', ';']));
    (!are_several && address.contains('@')).then(|| address.trim().into())
}

/// As the pages write it, such as `2,000`.
fn number_in(text: &str) -> Option<String> {
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    (is_grouped && text.bytes().all(|it| it.is_ascii_digit() || it == b','))
        .then(|| text.replace(',', ""))
}

fn duration_in(text: &str) -> Option<String> {
    let (count, word) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let word = word.trim().to_ascii_lowercase();
    let singular = word.strip_suffix('s').unwrap_or(&word);
    let (_, unit) = UNITS.iter().find(|(words, _)| words.contains(&singular))?;
    Some(format!("{count}{unit}"))
}
