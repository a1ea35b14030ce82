//! Getting the password from a command.

use std::error::Error;
use std::io::Read;
use std::process::{Command, Stdio};

use lock_core::{ClientBuilder, Credentials};

/// More than any token, and little enough for a command that prints without end.
const LIMIT: u64 = 1 << 20;

/// Has `builder` log in as `user`, with the first line that `command` prints.
pub fn from_command(builder: ClientBuilder, user: String, command: String) -> ClientBuilder {
    builder.credentials(move || {
        std::future::ready(run(&command).map(|password| Credentials::new(&user, password)))
    })
}

/// No error quotes the command or its output: either may hold the password.
fn run(command: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    let (shell, flag) = if cfg!(windows) {
        ("cmd", "/C")
    } else {
        ("sh", "-c")
    };
    let mut child = Command::new(shell)
        .args([flag, command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("--password-command cannot start {shell}: {error}"))?;
    let mut output = String::new();
    let read = (child.stdout.take()).map(|stdout| stdout.take(LIMIT).read_to_string(&mut output));
    // `run` collects every child that ends, so the status may be gone. Redis then judges the output.
    if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
        return Err(format!("--password-command ended with {status}").into());
    }
    read.transpose()
        .map_err(|error| format!("the output of --password-command cannot be read: {error}"))?;
    match output.lines().next() {
        None | Some("") => Err("--password-command printed no password on its first line".into()),
        Some(password) => Ok(password.to_owned()),
    }
}
