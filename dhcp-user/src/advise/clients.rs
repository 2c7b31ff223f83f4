//! The common clients that a forecast tries in each subnet.

use std::net::Ipv4Addr;

use dhcp_ebpf::wire::code::{self, message};
use dhcp_engine::forward::Message;
use dhcp_engine::outlook::STAND_IN;

const VENDOR_CLASS: u8 = 60;
const USER_CLASS: u8 = 77;
const ARCHITECTURE: u8 = 93;
const INTERFACE_ID: u8 = 94;
const MACHINE_ID: u8 = 97;
const IPXE_FEATURES: u8 = 175;

const FULL_FRAME: (u8, &[u8]) = (code::MAX_MESSAGE_SIZE, &1472_u16.to_be_bytes());
const ID_OF_MAC: (u8, &[u8]) = {
    let [a, b, c, d, e, f] = STAND_IN;
    (code::CLIENT_ID, &[1, a, b, c, d, e, f])
};
const ID_OF_DUID: (u8, &[u8]) =
    (code::CLIENT_ID, &[255, 0, 0, 0, 1, 0, 2, 0, 0, 0xab, 0x11, 1, 2, 3, 4, 5, 6, 7, 8]);
const ASKED_BY_FIRMWARE: (u8, &[u8]) =
    (code::PARAMETER_LIST, &[1, 3, 6, 12, 15, 17, 43, 60, 66, 67, 97, 128, 129, 175]);
const UNDI: (u8, &[u8]) = (INTERFACE_ID, &[1, 3, 16]);
const UUID: (u8, &[u8]) = (MACHINE_ID, &[0; 17]);

pub struct Client {
    pub name: &'static str,
    options: &'static [(u8, &'static [u8])],
}

pub const SYSTEMS: [Client; 3] = [
    Client {
        name: "dhclient",
        options: &[(code::PARAMETER_LIST, &[1, 28, 2, 3, 15, 6, 119, 12, 44, 47, 26, 121, 42])],
    },
    Client {
        name: "systemd-networkd",
        options: &[
            ID_OF_DUID,
            FULL_FRAME,
            (code::PARAMETER_LIST, &[1, 3, 6, 12, 15, 33, 42, 119, 120, 121]),
        ],
    },
    Client {
        name: "Windows",
        options: &[
            ID_OF_MAC,
            (VENDOR_CLASS, b"MSFT 5.0"),
            (code::PARAMETER_LIST, &[1, 3, 6, 15, 31, 33, 43, 44, 46, 47, 119, 121, 249, 252]),
        ],
    },
];

pub const FIRMWARE: [Client; 3] = [
    Client {
        name: "BIOS",
        options: &[
            (VENDOR_CLASS, b"PXEClient:Arch:00000:UNDI:002001"),
            (ARCHITECTURE, &[0, 0]),
            UNDI,
            UUID,
            FULL_FRAME,
            ASKED_BY_FIRMWARE,
        ],
    },
    Client {
        name: "UEFI",
        options: &[
            (VENDOR_CLASS, b"PXEClient:Arch:00007:UNDI:003016"),
            (ARCHITECTURE, &[0, 7]),
            UNDI,
            UUID,
            FULL_FRAME,
            ASKED_BY_FIRMWARE,
        ],
    },
    Client {
        name: "iPXE",
        options: &[
            (VENDOR_CLASS, b"PXEClient:Arch:00007:UNDI:003010"),
            (ARCHITECTURE, &[0, 7]),
            (USER_CLASS, b"iPXE"),
            (IPXE_FEATURES, &[19, 1, 1]),
            ID_OF_MAC,
            UNDI,
            UUID,
            FULL_FRAME,
            ASKED_BY_FIRMWARE,
        ],
    },
];

impl Client {
    pub fn renewal(&self, address: Ipv4Addr) -> Message {
        let mut request = self.request(message::REQUEST);
        request.header.ciaddr = address.octets();
        request
    }

    pub fn discover(&self, relay: Ipv4Addr) -> Message {
        let mut request = self.request(message::DISCOVER);
        (request.header.giaddr, request.header.hops) = (relay.octets(), 1);
        request
    }

    fn request(&self, kind: u8) -> Message {
        let mut request = Message::request(STAND_IN);
        request.push(code::MESSAGE_TYPE, &[kind]);
        self.options.iter().for_each(|&(code, data)| request.push(code, data));
        request
    }
}
