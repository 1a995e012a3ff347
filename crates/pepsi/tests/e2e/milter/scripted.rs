//! A filter that records what it is sent, and answers as a test tells it.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::support::{TestResult, wait_for};

/// A packet is written as its code and its data, with `|` for NUL.
#[derive(Clone)]
pub struct Filter {
    port: u16,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    rules: Vec<(String, Vec<Vec<u8>>)>,
    heard: Vec<String>,
}

impl Filter {
    /// One that takes every step, and lets everything pass.
    pub fn start() -> TestResult<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let filter = Self { port: listener.local_addr()?.port(), script: Arc::default() };
        filter.on("", &["c"]).on("D", &[""; 0]).on("A", &[""; 0]).on("Q", &[""; 0]);
        filter.negotiates(6, 0, "");
        let server = filter.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        Ok(filter)
    }

    pub fn socket(&self) -> String {
        format!("inet:{}@127.0.0.1", self.port)
    }

    pub fn negotiates(&self, version: u32, flags: u32, macro_lists: &str) -> &Self {
        let numbers = [version, 0x1ff, flags].map(u32::to_be_bytes);
        self.on("O", &[[b"O", numbers.as_flattened(), macro_lists.as_bytes()].concat()])
    }

    /// Answers the packets that start with `prefix`. The latest rule that fits counts.
    pub fn on(&self, prefix: &str, answers: &[impl AsRef<[u8]>]) -> &Self {
        let nul = |&byte: &u8| if byte == b'|' { 0 } else { byte };
        let answers = answers.iter().map(|it| it.as_ref().iter().map(nul).collect()).collect();
        self.script().rules.push((prefix.to_owned(), answers));
        self
    }

    /// All that it was sent, once it has been told to quit.
    pub fn heard(&self) -> TestResult<Vec<String>> {
        wait_for("the end of the conversation", || {
            let heard = self.script().heard.clone();
            Ok(heard.ends_with(&["Q".into()]).then_some(heard))
        })
    }

    /// The codes of what it has [`heard`](Self::heard), without the macros.
    pub fn steps(&self) -> TestResult<String> {
        Ok(self.heard()?.iter().map(|packet| &packet[..1]).filter(|code| *code != "D").collect())
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut packet = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut packet)?;
            let packet = String::from_utf8_lossy(&packet).replace('\0', "|");
            let mut script = self.script();
            let rule = script.rules.iter().rfind(|(prefix, _)| packet.starts_with(prefix));
            for answer in rule.iter().flat_map(|(_, answers)| answers) {
                stream.write_all(&[&(answer.len() as u32).to_be_bytes(), &answer[..]].concat())?;
            }
            script.heard.push(packet);
        }
    }
}
