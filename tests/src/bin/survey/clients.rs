//! The kinds of client, by the options that each sends.

use std::net::Ipv4Addr;

use dhcp_lab::*;

const MAX_MESSAGE_SIZE: [u8; 2] = 1472_u16.to_be_bytes();
const BOOT_VENDOR: &str = "PXEClient:Arch:00007:UNDI:003016";
/// Option 82, with a circuit id.
const RELAY_OPTION: &[u8] = b"\x01\x05port7";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Dhclient,
    Networkd,
    Windows,
    Firmware,
    Ipxe,
}

/// One program on one machine.
#[derive(Clone)]
pub struct Player {
    pub name: String,
    pub client: Client,
    kind: Kind,
}

impl Player {
    pub fn new(kind: Kind, mac: Mac) -> Self {
        let bare = Client { mac, gateway: Ipv4Addr::UNSPECIFIED, options: Vec::new() };
        let id_of_mac = [&[1], &mac.0[..]].concat();
        let tag = hex::encode(&mac.0[3..]);
        let booting = |client: Client| {
            let uuid = [&[0; 11], &mac.0[..]].concat();
            let client = client.with(57, MAX_MESSAGE_SIZE).with(97, uuid);
            client.with(94, [1, 3, 16]).with(93, [0, 7]).with(60, BOOT_VENDOR)
        };
        let (name, client) = match kind {
            Kind::Dhclient => (
                "dhclient",
                bare.with(12, format!("debian-{tag}"))
                    .with(55, [1, 28, 2, 3, 15, 6, 119, 12, 44, 47, 26, 121, 42]),
            ),
            Kind::Networkd => (
                "systemd-networkd",
                // RFC 4361: an IAID, and a DUID under systemd's enterprise number.
                bare.with(
                    61,
                    [&[255], &mac.0[2..], &[0, 2, 0, 0, 0xab, 0x11, 7, 7], &mac.0].concat(),
                )
                .with(55, [1, 3, 6, 12, 15, 26, 33, 42, 119, 120, 121])
                .with(57, MAX_MESSAGE_SIZE)
                .with(12, format!("ubuntu-{tag}")),
            ),
            Kind::Windows => (
                "Windows",
                bare.with(61, id_of_mac)
                    .with(12, format!("DESKTOP-{}", tag.to_uppercase()))
                    .with(60, "MSFT 5.0")
                    .with(55, [1, 3, 6, 15, 31, 33, 43, 44, 46, 47, 119, 121, 249, 252]),
            ),
            Kind::Firmware => {
                let wanted =
                    [1, 2, 3, 4, 5, 6, 12, 13, 15, 17, 18, 22, 23, 28, 40, 41, 42, 43, 50, 51, 54];
                let wanted = wanted.into_iter().chain([58, 59, 60, 66, 67, 97]).chain(128..=135);
                ("UEFI", booting(bare).with(55, Vec::from_iter(wanted)))
            }
            Kind::Ipxe => {
                let wanted = [1, 3, 6, 7, 12, 15, 17, 26, 43, 60, 66, 67, 119];
                let wanted = wanted.into_iter().chain(128..=135).chain([175, 203]);
                // The NIC's bus id, iPXE's version, and that it has DNS, HTTP, TFTP and EFI.
                let features = b"\xb1\x05\x01\x1a\xf4\x10\x41\xeb\x03\x01\x15\x01\
                    \x17\x01\x01\x13\x01\x01\x15\x01\x01\x24\x01\x01";
                let client = booting(bare).with(77, "iPXE").with(55, Vec::from_iter(wanted));
                ("iPXE", client.with(175, features).with(61, id_of_mac))
            }
        };
        Self { name: name.into(), client, kind }
    }

    /// The same, named as the owner of a reservation.
    pub fn reserved(self) -> Self {
        Self { name: format!("{} of {}", self.name, self.client.mac), ..self }
    }

    pub fn discover(&self) -> Request {
        self.relayed(self.client.discover())
    }

    pub fn select(&self, address: Ipv4Addr) -> Request {
        self.relayed(self.named(self.client.reboot(address).with(54, SERVED.octets())))
    }

    pub fn renew(&self, address: Ipv4Addr) -> Request {
        self.named(self.client.renew(address))
    }

    /// What else it may send while it has `address`.
    pub fn other_requests(&self, address: Ipv4Addr) -> Vec<Request> {
        let mut requests = vec![self.discover(), self.select(address)];
        if !self.boots() {
            let relayed = [self.client.rebind(address), self.client.reboot(address)];
            requests.extend(relayed.map(|request| self.relayed(self.named(request))));
            requests.push(self.client.inform(address));
        }
        requests
    }

    fn boots(&self) -> bool {
        matches!(self.kind, Kind::Firmware | Kind::Ipxe)
    }

    /// Windows adds option 81 to each REQUEST.
    fn named(&self, request: Request) -> Request {
        match self.client.options.iter().find(|option| option.0 == 12) {
            Some((_, name)) if self.kind == Kind::Windows => {
                request.with(81, [&[0; 3], &name[..]].concat())
            }
            _ => request,
        }
    }

    fn relayed(&self, request: Request) -> Request {
        let flags = if self.kind == Kind::Firmware { Request::BROADCAST_FLAG } else { 0 };
        Request { flags, ..request.with(82, RELAY_OPTION) }
    }
}
