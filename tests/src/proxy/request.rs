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

/// The name of each request in a batch: that of the order before each owner.
fn lock_requests<'a>(words: &[&'a [u8]]) -> Vec<&'a [u8]> {
    const NAMES: [&[u8]; 5] = [b"acquire ", b"join ", b"count ", b"renew ", b"release "];
    let mut order = None;
    let mut requests = Vec::new();
    for word in words {
        match NAMES.iter().find(|name| word.starts_with(name)) {
            Some(name) => order = Some(name.trim_ascii_end()),
            None if word.contains(&b' ') => order = None,
            None => requests.extend(order),
        }
    }
    requests
}
