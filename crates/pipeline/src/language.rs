//! Reads the `Accept-Language` string in `state.language`.

use pepsi_mail::State;
use pepsi_mail::state::key;

/// The tags in `state.language`, in lower case and the heaviest first (RFC 9110 §12.5.4).
pub fn weighted(state: &State) -> Vec<(String, f32)> {
    parse(&state.get(key::LANGUAGE).unwrap_or_default())
}

pub(crate) fn parse(list: &str) -> Vec<(String, f32)> {
    let text = list.to_ascii_lowercase();
    let weighted = text.split(',').filter_map(|item| {
        let (tag, weight) = item.split_once(';').unwrap_or((item, "q=1"));
        let weight: f32 = weight.trim().strip_prefix("q=")?.parse().ok()?;
        (weight > 0.0 && !tag.trim().is_empty()).then(|| (tag.trim().to_owned(), weight.min(1.0)))
    });
    let mut weighted = Vec::from_iter(weighted);
    weighted.sort_by(|a, b| b.1.total_cmp(&a.1));
    weighted
}
