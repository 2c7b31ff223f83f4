//! Reads pcap and pcapng files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

const MAX_FILE_BYTES: u64 = 256 << 20;
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

/// Every packet of a capture, as an Ethernet frame.
pub fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    let frames = || {
        ensure!(
            path.metadata()?.len() <= MAX_FILE_BYTES,
            "it is over {} MiB; keep only its DHCP packets",
            MAX_FILE_BYTES >> 20
        );
        let bytes = std::fs::read(path)?;
        if bytes.starts_with(&PCAPNG_MAGIC) { read_pcapng(&bytes) } else { read_pcap(&bytes) }
    };
    frames().with_context(|| format!("cannot read {}", path.display()))
}

fn read_pcap(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let Ok(mut reader) = PcapReader::new(bytes) else {
        bail!("it is neither a pcap nor a pcapng file")
    };
    let (link, mut frames) = (reader.header().datalink, Vec::new());
    while let Some(packet) = reader.next_raw_packet() {
        frames.push(as_ethernet(link, &packet?.data)?);
    }
    Ok(frames)
}

fn read_pcapng(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut reader, mut frames) = (PcapNgReader::new(bytes)?, Vec::new());
    while let Some(block) = reader.next_block() {
        if let (Block::EnhancedPacket(packet), state) = block? {
            let interface = state
                .interfaces()
                .get(packet.interface_id as usize)
                .context("a packet names no interface")?;
            frames.push(as_ethernet(interface.linktype, &packet.data)?);
        }
    }
    Ok(frames)
}

/// `tcpdump -i any` writes headers of its own, which keep the EtherType but not both MACs.
fn as_ethernet(link: DataLink, packet: &[u8]) -> Result<Vec<u8>> {
    let from = |at: usize| packet.get(at..).unwrap_or_default();
    Ok(match link {
        DataLink::ETHERNET => packet.into(),
        DataLink::LINUX_SLL => [&[0; 12], from(14)].concat(),
        DataLink::LINUX_SLL2 => [&[0; 12], packet.get(..2).unwrap_or_default(), from(20)].concat(),
        other => bail!("its link type is {other:?}; capture on an Ethernet interface"),
    })
}
