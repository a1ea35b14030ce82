//! Moves bytes between clients and the server, as the [`State`] allows.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::request::Request;
use super::state::{Link, LinkId, State};

/// Bytes in flight, and when they arrive.
type Parcel = (Instant, Vec<u8>);

const READ_SIZE: usize = 64 * 1024;

pub(super) async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    loop {
        let (client, _) = listener.accept().await.expect("the proxy accepts");
        let mut admitted = None;
        state.send_modify(|state| {
            state.accepted += 1;
            if let Some(port) = state.target.filter(|_| !state.refusing) {
                state.links.insert(state.accepted, Link::default());
                admitted = Some((state.accepted, port));
            }
        });
        if let Some((id, port)) = admitted {
            let state = state.clone();
            tokio::spawn(Relay { id, state }.run(client, port));
        }
    }
}

struct Relay {
    id: LinkId,
    state: watch::Sender<State>,
}

impl Relay {
    async fn run(self, client: TcpStream, port: u16) {
        tokio::select! {
            biased;
            () = self.until(|state| !state.links.contains_key(&self.id)) => {}
            _ = self.relay(client, port) => {}
        }
        self.state
            .send_modify(|state| drop(state.links.remove(&self.id)));
    }

    async fn relay(&self, mut client: TcpStream, port: u16) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let (requests, requests_due) = unbounded_channel();
        let (replies, replies_due) = unbounded_channel();
        // What a client sent before it hung up still arrives, as on a real network.
        tokio::join!(
            self.read_requests(from_client, requests),
            self.deliver(requests_due, to_server, |_| Duration::ZERO),
            self.read_replies(from_server, replies),
            self.deliver(replies_due, to_client, |state| state.reply_byte_time),
        );
        Ok(())
    }

    async fn read_requests(&self, mut client: ReadHalf<'_>, parcels: UnboundedSender<Parcel>) {
        let mut buffer = Vec::new();
        while read_more(&mut client, &mut buffer).await {
            let (mut whole, mut passed) = (0, Vec::new());
            self.state.send_modify(|state| {
                while let Some(request) = Request::first_in(&buffer[whole..]) {
                    let substitute = state.observe(self.id, &request);
                    passed.extend_from_slice(substitute.as_deref().unwrap_or(request.bytes));
                    whole += request.bytes.len();
                }
            });
            let delay = self.state.borrow().request_delay;
            buffer.drain(..whole);
            post(&parcels, delay, passed);
        }
    }

    async fn read_replies(&self, mut server: ReadHalf<'_>, parcels: UnboundedSender<Parcel>) {
        let mut buffer = Vec::new();
        while read_more(&mut server, &mut buffer).await {
            self.state.send_modify(|state| state.observe_reply(self.id));
            let delay = self.state.borrow().reply_delay;
            post(&parcels, delay, buffer.split_off(0));
        }
    }

    async fn deliver(
        &self,
        mut parcels: UnboundedReceiver<Parcel>,
        mut socket: WriteHalf<'_>,
        byte_time: fn(&State) -> Duration,
    ) {
        let passable =
            |state: &State| state.links.contains_key(&self.id) && !state.holds_back(self.id);
        while let Some((due, bytes)) = parcels.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            self.until(passable).await;
            if self.write(&mut socket, &bytes, byte_time).await.is_err() {
                break;
            }
        }
        self.until(passable).await;
        // Fails only if the peer has gone already.
        let _ = socket.shutdown().await;
    }

    async fn write(
        &self,
        socket: &mut WriteHalf<'_>,
        mut bytes: &[u8],
        byte_time: fn(&State) -> Duration,
    ) -> io::Result<()> {
        while let Some((first, rest)) = bytes.split_first() {
            let pause = byte_time(&self.state.borrow());
            if pause.is_zero() {
                break;
            }
            sleep(pause).await;
            socket.write_u8(*first).await?;
            bytes = rest;
        }
        socket.write_all(bytes).await
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let mut changes = self.state.subscribe();
        changes
            .wait_for(condition)
            .await
            .expect("this relay is a sender");
    }
}

/// Appends to `buffer`; false once the peer has hung up.
async fn read_more(socket: &mut ReadHalf<'_>, buffer: &mut Vec<u8>) -> bool {
    buffer.reserve(READ_SIZE);
    socket.read_buf(buffer).await.is_ok_and(|read| read > 0)
}

fn post(parcels: &UnboundedSender<Parcel>, delay: Duration, bytes: Vec<u8>) {
    // Fails only if the receiving peer has gone.
    let _ = parcels.send((Instant::now() + delay, bytes));
}
