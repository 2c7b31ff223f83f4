//! One question to generic netlink's `netdev` family, which Linux has from 6.3 on.

use anyhow::{Context, Result};
use ethtool::EthtoolHandle;
use futures_util::TryStreamExt;
use netlink_packet_generic::{GenlFamily, GenlHeader, GenlMessage};
use rtnetlink::packet_core::{
    DecodeError, DefaultNla, Emitable, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, NlasIterator,
    ParseableParametrized, parse_u64,
};

const DEV_GET: u8 = 1;
const INDEX: u16 = 1;
const XDP_FEATURES: u16 = 3;
const NDO_XMIT: u64 = 4;

/// Whether the interface can send frames from XDP. A veth can if its peer has GRO or a program.
pub(super) async fn sends_xdp_frames(generic: &EthtoolHandle, index: u32) -> Result<bool> {
    let mut request =
        NetlinkMessage::from(GenlMessage::from_payload(Device { index, features: 0 }));
    request.header.flags = NLM_F_REQUEST;
    let reply = generic.handle.clone().request(request).await?.try_next().await?;
    Ok(match reply.context("no reply")?.payload {
        NetlinkPayload::InnerMessage(device) => device.payload.features & NDO_XMIT != 0,
        _ => false,
    })
}

#[derive(Debug)]
struct Device {
    index: u32,
    features: u64,
}

impl Device {
    fn attribute(&self) -> DefaultNla {
        DefaultNla::new(INDEX, self.index.to_ne_bytes().into())
    }
}

impl GenlFamily for Device {
    fn family_name() -> &'static str {
        "netdev"
    }

    fn command(&self) -> u8 {
        DEV_GET
    }

    fn version(&self) -> u8 {
        1
    }
}

impl Emitable for Device {
    fn buffer_len(&self) -> usize {
        self.attribute().buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.attribute().emit(buffer);
    }
}

impl ParseableParametrized<[u8], GenlHeader> for Device {
    fn parse_with_param(buffer: &[u8], _: GenlHeader) -> Result<Self, DecodeError> {
        let features = NlasIterator::new(buffer).flatten().find(|it| it.kind() == XDP_FEATURES);
        Ok(Self { index: 0, features: features.map_or(Ok(0), |it| parse_u64(it.value()))? })
    }
}
