//! A form with files (RFC 7578), as browsers send it.

/// The name and the content of each field. The body's first line is the boundary.
pub fn fields(body: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let (boundary, mut rest) = split(body, b"\r\n").filter(|(line, _)| line.len() <= 72)?;
    let delimiter = [b"\r\n", boundary].concat();
    let mut fields = Vec::new();
    while !rest.starts_with(b"--") {
        let (part, after) = split(rest, &delimiter)?;
        let (header, content) = split(part, b"\r\n\r\n")?;
        let (name, _) = split(split(header, b" name=\"")?.1, b"\"")?;
        fields.push((str::from_utf8(name).ok()?, content));
        rest = after;
    }
    Some(fields)
}

fn split<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(mark.len()).position(|window| window == mark)?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}
