//! The real server.

use private_redis::PrivateRedis;
use redis::{Connection, Value};

use crate::{Words, words};

pub struct Real {
    connection: Connection,
    /// Other versions word their errors and write their fractions in other ways.
    pub is_modelled_version: bool,
    server: PrivateRedis,
}

impl Real {
    pub fn start() -> Self {
        let server = PrivateRedis::start().unwrap();
        let mut connection = connect(&server);
        let info: String = redis::cmd("INFO").query(&mut connection).unwrap();
        Self {
            connection,
            is_modelled_version: info.contains("redis_version:7.0."),
            server,
        }
    }

    pub fn second_connection(&self) -> Connection {
        connect(&self.server)
    }

    /// Sends the commands in one write.
    pub fn run<const N: usize>(&mut self, commands: [&Words; N]) -> [Value; N] {
        let packed = commands.map(|words| redis::Cmd::new().arg(words).get_packed_command());
        self.connection
            .send_packed_command(&packed.concat())
            .unwrap();
        commands.map(|_| self.connection.recv_response().unwrap())
    }

    pub fn load(&mut self, source: &str) -> String {
        let load = redis::cmd("SCRIPT").arg("LOAD").arg(source).clone();
        load.query(&mut self.connection).unwrap()
    }

    pub fn flush(&mut self) {
        assert_eq!(self.run([&words("FLUSHALL")]), [Value::Okay]);
    }
}

fn connect(server: &PrivateRedis) -> Connection {
    let client = redis::Client::open(server.url()).unwrap();
    client.get_connection().unwrap()
}
