//! Finds the requests in what a client sends, so that faults and counts apply to whole requests.

/// One request, or a run of bytes that is not RESP and has no words.
pub(super) struct Request<'a> {
    pub bytes: &'a [u8],
    /// The command, its arguments, and the name of each lock request in it.
    pub words: Vec<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// The request at the start of `buffer`, once all of it has arrived.
    pub fn first_in(buffer: &'a [u8]) -> Option<Self> {
        if *buffer.first()? != b'*' {
            return Some(Self {
                bytes: buffer,
                words: Vec::new(),
            });
        }
        let (count, mut rest) = split_header(buffer)?;
        let mut words = Vec::new();
        for _ in 0..count {
            let (length, body) = split_header(rest)?;
            words.push(body.get(..length)?);
            rest = body.get(length + 2..)?;
        }
        let bytes = &buffer[..buffer.len() - rest.len()];
        words.extend(lock_requests(&words));
        Some(Self { bytes, words })
    }

    pub fn has(&self, word: &str) -> bool {
        let word = word.as_bytes();
        self.words.iter().any(|own| own.eq_ignore_ascii_case(word))
    }

    pub fn subscribes(&self) -> bool {
        ["SUBSCRIBE", "SSUBSCRIBE", "PSUBSCRIBE"]
            .iter()
            .any(|command| self.has(command))
    }
}

/// Splits `*3\r\n…` or `$3\r\n…` into the number and the rest.
fn split_header(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let end = bytes.iter().position(|&byte| byte == b'\r')?;
    let number = str::from_utf8(bytes.get(1..end)?).ok()?.parse().ok()?;
    Some((number, bytes.get(end + 2..)?))
}

/// The name of each request in a call of the batch script: one for each owner, from the tag or the
/// header before it.
fn lock_requests<'a>(words: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let keys = words
        .get(2)
        .and_then(|keys| str::from_utf8(keys).ok()?.parse::<usize>().ok());
    let arguments = keys.and_then(|keys| words.get(keys.checked_add(3)?..));
    let mut name = None;
    let mut requests = Vec::new();
    for word in arguments.unwrap_or_default() {
        if word.contains(&b':') && !word.contains(&b' ') {
            requests.extend(name.map(str::as_bytes));
        } else {
            let mut parts = word.split(|byte| b" -".contains(byte));
            name = parts.find_map(operation).or(name);
        }
    }
    requests
}

/// The operation that a word of a tag or a header stands for.
fn operation(word: &[u8]) -> Option<&'static str> {
    match word {
        b"acquire" | b"try" => Some("acquire"),
        b"release" | b"both" | b"general" => Some("release"),
        b"join" => Some("join"),
        b"count" => Some("count"),
        b"renew" => Some("renew"),
        _ => None,
    }
}
