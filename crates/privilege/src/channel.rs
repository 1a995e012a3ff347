//! The packet socket between the server and the helper.
//!
//! A request is one packet, which carries a socket of its own for the answers, a line of JSON
//! each. So any number of threads and processes can share the channel.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_PACKET: usize = 64 << 10;
const FILES_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with the file's bytes.
    Read(PathBuf),
    /// Also carries the three standard streams. Answered at the start, and again with the wait
    /// status. The end of the server's side of the socket kills the process.
    Run { user: String, task: String },
}

pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(ours), theirs))
    }

    /// The channel that this process was given as its standard output, if any.
    pub fn inherited() -> io::Result<Option<Self>> {
        let output = io::stdout();
        if net::sockopt::socket_type(&output) != Ok(SocketType::SEQPACKET) {
            return Ok(None);
        }
        let channel = Self(output.as_fd().try_clone_to_owned()?);
        // No program that this process starts may inherit it in turn.
        nix::unistd::dup2_stdout(io::stderr())?;
        Ok(Some(channel))
    }

    pub fn send(&self, request: &Request, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let packet = serde_json::to_vec(request)?;
        if packet.len() > MAX_PACKET {
            return Err(io::Error::other("the command is too long"));
        }
        let mut space = [MaybeUninit::uninit(); FILES_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(files));
        let packet = [IoSlice::new(&packet)];
        match retry_on_intr(|| net::sendmsg(&self.0, &packet, &mut control, SendFlags::NOSIGNAL)) {
            Ok(_) => Ok(()),
            Err(error) => Err(io::Error::other(format!(
                "the privilege helper cannot be reached ({error}); restart Pepsi"
            ))),
        }
    }

    /// `None` once the server is gone.
    pub fn receive(&self) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let mut packet = vec![0; MAX_PACKET];
        let mut space = [MaybeUninit::uninit(); FILES_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut packet)];
            net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        packet.truncate(received.bytes);
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        Ok((!packet.is_empty()).then_some((packet, files)))
    }
}

pub fn write_answer(mut to: impl io::Write, answer: io::Result<impl Serialize>) -> io::Result<()> {
    let line = serde_json::to_string(&answer.map_err(|error| error.to_string()))? + "\n";
    to.write_all(line.as_bytes())
}

pub fn read_answer<T: DeserializeOwned>(line: Option<String>) -> io::Result<T> {
    let line = line.ok_or_else(|| io::Error::other("the privilege helper gave no answer"))?;
    serde_json::from_str::<Result<T, String>>(&line)?.map_err(io::Error::other)
}
