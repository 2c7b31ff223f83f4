//! Serves the feed of a sibling that is well, to the one node that asks for it.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use dhcp_engine::siblings::{Line, Pulse};
use dhcp_lab::Host;

const PULSE: Duration = Duration::from_secs(1);

pub struct MockSibling {
    pub address: SocketAddr,
    reader: Reader,
    /// Its end is that of the pulses.
    _alive: mpsc::Sender<()>,
}

/// The node's connection, while it lasts.
#[derive(Clone, Default)]
struct Reader(Arc<Mutex<Option<TcpStream>>>);

impl MockSibling {
    pub fn start(host: &Host, node: u64) -> Self {
        let listener = host.enter(|| TcpListener::bind((host.address, 0))).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, (alive, ended)) = (listener.local_addr().unwrap(), mpsc::channel());
        let sibling = Self { address, reader: Reader::default(), _alive: alive };
        let (reader, start) = (sibling.reader.clone(), Instant::now());
        thread::spawn(move || {
            while ended.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout) {
                if let Ok(stream) = accept(&listener) {
                    *reader.0.lock().unwrap() = Some(stream);
                }
                let at_ms = start.elapsed().as_millis() as u64;
                reader.send(&Line::Pulse(Pulse {
                    node,
                    at_ms,
                    ready: true,
                    in_touch: true,
                    answered_ms_ago: Some(0),
                    remembers_ms: at_ms,
                    ..Pulse::default()
                }));
            }
        });
        sibling
    }

    pub fn send(&self, line: &Line) {
        self.reader.send(line);
    }
}

impl Reader {
    fn send(&self, line: &Line) {
        let mut text = Vec::new();
        line.write(&mut text);
        self.0.lock().unwrap().take_if(|stream| stream.write_all(&text).is_err());
    }
}

fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
    let (mut stream, _) = listener.accept()?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PULSE))?;
    stream.set_write_timeout(Some(PULSE))?;
    BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
    Ok(stream)
}
