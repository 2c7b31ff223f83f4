//! Sends Kea control commands by the way that a node would.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use dhcp_lab::{Kea, PATIENCE};
use serde_json::{Value, json};

pub enum ControlApi<'a> {
    Unix(&'a Kea),
    /// A node keeps its connection open.
    Http(BufReader<TcpStream>),
}

impl<'a> ControlApi<'a> {
    pub fn of(kea: &'a Kea) -> Self {
        let url = kea.api_url();
        let Some(address) = url.strip_prefix("http://") else { return Self::Unix(kea) };
        let stream = kea.host.enter(|| TcpStream::connect(address)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self::Http(BufReader::new(stream))
    }

    pub fn ask(&mut self, command: &str) {
        let stream = match self {
            Self::Unix(kea) => return drop(kea.command(command, Value::Null)),
            Self::Http(stream) => stream,
        };
        let body = json!({"command": command, "service": ["dhcp4"]}).to_string();
        let head = "POST / HTTP/1.1\r\nHost: kea\r\nContent-Type: application/json";
        let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.get_mut().write_all(request.as_bytes()).unwrap();

        let head: Vec<_> =
            stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 200 OK", "{command}");
        let length =
            head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        io::copy(&mut stream.take(length.unwrap()), &mut io::sink()).unwrap();
    }
}
