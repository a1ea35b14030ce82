//! Redis's protocol for the direct socket. After each wait for the network the caches are cold, and the
//! `redis` crate's general reader and writer would add about 10% to a task's acquire and release.

use redis::{Cmd, PushKind, RedisResult, RedisWrite, Value};

pub(crate) trait Commands {
    /// Adds one command, of the arguments that `write` gives.
    fn add(&mut self, write: impl FnOnce(&mut dyn FnMut(&[u8])));
}

impl Commands for redis::Pipeline {
    fn add(&mut self, write: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        let mut command = Cmd::with_capacity(12, 320);
        write(&mut |argument| command.write_arg(argument));
        self.add_command(command);
    }
}

/// Commands, as they go on the wire.
pub(crate) struct Packed {
    pub(super) bytes: Vec<u8>,
    pub(super) commands: usize,
}

impl Packed {
    pub(crate) fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(512),
            commands: 0,
        }
    }
}

impl Commands for Packed {
    fn add(&mut self, write: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        let (bytes, mut digits) = (&mut self.bytes, itoa::Buffer::new());
        let (start, mut count) = (bytes.len(), 0usize);
        write(&mut |argument| {
            count += 1;
            bytes.push(b'$');
            bytes.extend_from_slice(digits.format(argument.len()).as_bytes());
            bytes.extend_from_slice(b"\r\n");
            bytes.extend_from_slice(argument);
            bytes.extend_from_slice(b"\r\n");
        });
        let end = bytes.len();
        bytes.push(b'*');
        bytes.extend_from_slice(digits.format(count).as_bytes());
        bytes.extend_from_slice(b"\r\n");
        let header = bytes.len() - end;
        bytes[start..].rotate_right(header);
        self.commands += 1;
    }
}

/// The value at the start of `bytes`, which then start after it. `None` until all of it is there.
/// It knows only what the batch script and its notices send.
pub(crate) fn read(bytes: &mut &[u8]) -> Option<RedisResult<Value>> {
    let kind = *bytes.first()?;
    if !matches!(kind, b'*' | b'>') {
        return read_simple(bytes);
    }
    let count = number(take_line(bytes)?).unwrap_or(0);
    let items: Option<RedisResult<Vec<_>>> = (0..count).map(|_| read_simple(bytes)).collect();
    Some(items?.map(if kind == b'*' { Value::Array } else { push }))
}

fn push(mut data: Vec<Value>) -> Value {
    let kind = match data.drain(..data.len().min(1)).next() {
        Some(Value::BulkString(kind)) if kind == b"message" => PushKind::Message,
        _ => PushKind::Other(String::new()),
    };
    Value::Push { kind, data }
}

fn read_simple(bytes: &mut &[u8]) -> Option<RedisResult<Value>> {
    let line = take_line(bytes)?;
    Some(match (line[0], number(line)) {
        (b':', Some(number)) => Ok(Value::Int(number)),
        (b'$', Some(length @ 0..)) => {
            let text = bytes.split_off(..usize::try_from(length).ok()?)?;
            bytes.split_off(..2)?;
            Ok(Value::BulkString(text.to_vec()))
        }
        _ => redis::parse_redis_value(line),
    })
}

/// With its line break.
fn take_line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    bytes.split_off(..=end)
}

fn number(line: &[u8]) -> Option<i64> {
    str::from_utf8(line.get(1..)?.trim_ascii_end())
        .ok()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_by_the_redis_crate_once_it_is_whole() {
        for text in [
            &b":0\r\n"[..],
            b"*2\r\n:-3\r\n$4\r\na\r\nb\r\n",
            b">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$3\r\na\xFFb\r\n",
            b"$16\r\n1234567890123456\r\n",
            b"-MOVED 1 a:1\r\n",
        ] {
            for length in 0..text.len() {
                assert!(read(&mut &text[..length]).is_none(), "{length} of {text:?}");
            }
            let followed = [text, b":1"].concat();
            let mut rest = &followed[..];
            assert_eq!(read(&mut rest), Some(redis::parse_redis_value(text)));
            assert_eq!(rest, b":1");
        }
    }

    #[test]
    fn a_command_is_packed_as_by_the_redis_crate() {
        let words = Vec::from_iter((0..12).map(|length| vec![0xFF; length]));
        let mut packed = Packed::new();
        (0..2).for_each(|_| packed.add(|write| words.iter().for_each(|word| write(word))));
        let expected = redis::Cmd::new().arg(&words).get_packed_command();
        assert_eq!(packed.bytes, expected.repeat(2));
    }
}
