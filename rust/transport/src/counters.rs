// SPDX-License-Identifier: GPL-2.0

//! The protocol's counters: those that spec 9.1 asks for, and one for every other drop.

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal;)*) => {
        /// A counter. Its discriminant is its index in [`Counter::ALL`].
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum Counter {
            $(#[doc = $help] $variant,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in sysfs.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The same, for C.
            pub const fn c_name(self) -> &'static core::ffi::CStr {
                let name = match self {
                    $(Self::$variant => concat!($name, "\0"),)*
                };
                match core::ffi::CStr::from_bytes_until_nul(name.as_bytes()) {
                    Ok(name) => name,
                    Err(_) => c"",
                }
            }

            /// What it counts.
            pub const fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help,)*
                }
            }
        }
    };
}

counters! {
    DataSent "data_sent" "Data packets sent for the first time.";
    DataReceived "data_received" "Data packets accepted.";
    CeReceived "ce_received" "Data packets that arrived with a congestion mark.";
    AcksSent "acks_sent" "Acks sent, of any status.";
    AcksSentCnp "acks_sent_cnp" "Acks sent that report congestion marks.";
    AcksSentSack "acks_sent_sack" "Acks sent that report packets out of order.";
    AcksReceived "acks_received" "Acks accepted, of any status.";
    CnpReceived "cnp_received" "Congestion marks that acks reported.";

    Retransmits "retransmits" "Data packets sent again under the same FSN, for any reason.";
    RetransmitsSack "retransmits_sack" "Retransmissions caused by a selective ack.";
    RetransmitsTimeout "retransmits_timeout" "Retransmissions caused by a timeout.";
    RetransmitsTail "retransmits_tail" "Eager retransmissions of a flow's last packet.";
    RetransmitsTrim "retransmits_trim" "Retransmissions caused by a trim notice.";
    RetransmitsSpurious "retransmits_spurious" "Retransmissions of packets that an ack then showed to have been late, not lost.";
    Timeouts "timeouts" "Expiries of a flow's retransmission timer.";
    NecessaryRetransmits "necessary_retransmits" "Retransmissions received of packets not seen before.";
    SpuriousRetransmits "spurious_retransmits" "Retransmissions received of packets seen before.";
    NecessaryTimeouts "necessary_timeouts" "Necessary retransmissions that were marked as by timeout.";
    SpuriousTimeouts "spurious_timeouts" "Spurious retransmissions that were marked as by timeout.";
    Duplicates "duplicates" "Data packets dropped because they were seen before.";
    EntropyChanges "entropy_changes" "Times that a flow took a new source port.";
    PathFailovers "path_failovers" "Times that a flow left a path that had failed.";
    PathRecoveries "path_recoveries" "Times that probes found a failed path working again.";
    ProbesSent "probes_sent" "Echo requests sent to test a path or a silent peer.";
    TimeWaitAcks "time_wait_acks" "Acks sent for connections that have ended.";
    RetryExceeded "retry_exceeded" "Queue pairs that gave up on their peer.";

    BrnrSent "brnr_sent" "Acks sent that refuse packets for want of a receive.";
    BrnrBitsReceived "brnr_bits_received" "Packets that the peer refused for want of a receive.";
    BrnrProbes "brnr_probes" "Refused packets tried again after a backoff.";
    HrnrSent "hrnr_sent" "HRNR NAKs sent.";
    HrnrReceived "hrnr_received" "HRNR NAKs received.";
    RnrCancelsSent "rnr_cancels_sent" "RNR-Cancels sent.";
    RnrCancelsReceived "rnr_cancels_received" "RNR-Cancels that ended a hold.";
    NakFlowSent "nak_flow_sent" "Flow-unsupported NAKs sent.";
    NakInvalidSent "nak_invalid_sent" "Invalid-request NAKs sent.";
    NakAccessSent "nak_access_sent" "Access-error NAKs sent.";
    NakOperationalSent "nak_operational_sent" "Operational-error NAKs sent.";
    NakFlowReceived "nak_flow_received" "Flow-unsupported NAKs received.";
    NakInvalidReceived "nak_invalid_received" "Invalid-request NAKs received.";
    NakAccessReceived "nak_access_received" "Access-error NAKs received.";
    NakOperationalReceived "nak_operational_received" "Operational-error NAKs received.";
    NakUnknownReceived "nak_unknown_received" "NAKs received with a reserved code.";

    DropCrc "drop_crc" "Packets with a wrong mCRC or ICRC.";
    DropShort "drop_short" "Packets shorter than their opcode allows.";
    DropVersion "drop_version" "Packets whose version is not zero.";
    DropTransport "drop_transport" "Packets whose opcode is not MetaRoCE's.";
    DropNoQp "drop_no_qp" "Packets for a queue pair that is missing, not ready or of another type.";
    RepliesSuppressed "replies_suppressed" "Stateless replies that the rate limit held back.";
    DropSourceQp "drop_source_qp" "Packets from another queue pair than the connected one.";
    DropSourceAddress "drop_source_address" "Packets for a connection from an address that is not its peer's.";
    DropEpoch "drop_epoch" "Packets of an earlier connection of the same queue pairs.";
    DropUnverified "drop_unverified" "Data packets left to be sent again, until the peer has answered a greeting.";
    DropZeroLength "drop_zero_length" "Writes without a payload.";
    DropFsnRange "drop_fsn_range" "Data packets beyond the receive window.";
    DropMsnRange "drop_msn_range" "Requests whose MSN is outside the tracked range.";
    DropResponse "drop_response" "Responses that match no request.";
    DropControl "drop_control" "Control packets and RNR-Cancels that are unknown or concern nothing.";
    DropNoMemory "drop_no_memory" "Data packets left to be sent again, for want of memory.";
    DropHoldLimit "drop_hold_limit" "Data packets left to be sent again, because no more could be held.";
    AckStale "ack_stale" "Acks that hold only old news.";
    AckBadCumulative "ack_bad_cumulative" "Acks whose cumulative FSN was never sent.";
    AckBadMax "ack_bad_max" "Acks whose max FSN was never sent.";
    AckBadOrder "ack_bad_order" "Acks whose max FSN is before their cumulative FSN.";
    AckBadCdmsn "ack_bad_cdmsn" "Acks whose CDMSN was never sent.";
    AckTooOld "ack_too_old" "Acks older than `max_ack_age` round trips.";
    Held "held" "Packets held so that writes take effect in order.";
    TrimNoticesSent "trim_notices_sent" "Trimmed packets reported to their sender.";
    TrimNoticesReceived "trim_notices_received" "Trim notices that matched a packet in flight.";

    QwndAtMin "qwnd_at_min" "Reductions that `qwnd_min` prevented.";
    QwndAtMax "qwnd_at_max" "Increases that the receiver's rate hint prevented.";
    RcnReductions "rcn_reductions" "Reductions of the window caused by a rate hint.";
    RcnFlowsClosed "rcn_flows_closed" "Flow windows that a rate hint reduced to zero.";
    FlowsActivated "flows_activated" "Flows taken into use after fast start.";
    CcLossIgnored "cc_loss_ignored" "Lost packets that congestion control did not take for congestion.";
    CcDelayReductions "cc_delay_reductions" "Times that congestion control reduced the window for delay.";
    CcWindowMoves "cc_window_moves" "Times that congestion control moved window to a better flow.";

    RttUnder16us "rtt_under_16us" "Round trips below 16 us.";
    RttUnder64us "rtt_under_64us" "Round trips from 16 to 64 us.";
    RttUnder256us "rtt_under_256us" "Round trips from 64 to 256 us.";
    RttUnder1ms "rtt_under_1ms" "Round trips from 256 us to 1 ms.";
    RttUnder4ms "rtt_under_4ms" "Round trips from 1 to 4 ms.";
    RttUnder16ms "rtt_under_16ms" "Round trips from 4 to 16 ms.";
    RttUnder64ms "rtt_under_64ms" "Round trips from 16 to 64 ms.";
    RttOver64ms "rtt_over_64ms" "Round trips of 64 ms and more.";

    DropProtocol "drop_protocol" "Packets in a protocol that their queue pair, or the setting `protocol`, rules out.";
    DropCopy "drop_copy" "RoCEv2 copies of datagrams that were sent in both protocols.";
    AutoProbes "auto_probes" "Packets sent to learn a peer's protocol.";
    AutoMetaRoce "auto_metaroce" "Connections for which `auto` chose MetaRoCE.";
    AutoRoceV2 "auto_rocev2" "Connections for which `auto` chose RoCEv2.";

    DropUcSequence "drop_uc_sequence" "UC packets that are late, repeated, or part of a message that has lost a packet or was dropped.";
    DropUcNoReceive "drop_uc_no_receive" "UC messages that found no receive.";
    DropUcInvalid "drop_uc_invalid" "UC messages with a wrong key, range or length, or too long for their receive.";
    DropUcNotPresent "drop_uc_not_present" "UC messages for an on-demand page that was missing.";
    DropUcStalled "drop_uc_stalled" "UC messages not sent, because this host's queue to the link stood still.";

    OutOfSequence "out_of_sequence" "RoCEv2 requests dropped because an earlier one is missing.";
    OutOfBuffer "out_of_buffer" "RoCEv2 requests that found no receive.";
    PacketSeqErr "packet_seq_err" "RoCEv2 sequence-error NAKs received.";
    ImpliedNakSeqErr "implied_nak_seq_err" "RoCEv2 retries because a later packet showed a response to be missing.";
    RnrNakRetryErr "rnr_nak_retry_err" "RoCEv2 RNR NAKs received.";
    RoceAdpRetrans "roce_adp_retrans" "RoCEv2 retries before the queue pair's timeout.";
    NpCnpSent "np_cnp_sent" "RoCEv2 congestion notifications sent.";
    RpCnpHandled "rp_cnp_handled" "RoCEv2 congestion notifications that reduced a rate.";
    DropPkey "drop_pkey" "RoCEv2 packets of another partition than the default.";
    DropNotPresent "drop_not_present" "Packets left to be sent again, because an on-demand page was missing.";

    PageFaults "page_faults" "Fetches of on-demand pages that an access found missing.";
    PageFaultErrors "page_fault_errors" "Those that failed, so that the access was refused.";

    DropPlaintext "drop_plaintext" "Packets that came without PSP while encryption was on.";
    DropPspHeader "drop_psp_header" "Packets for PSP's port with a header or a length that is not valid.";
    DropNoKey "drop_no_key" "PSP packets between addresses for which no key is loaded.";
    DropWrongKey "drop_wrong_key" "PSP packets with an unknown SPI that no key authenticates.";
    DropAuth "drop_auth" "PSP packets with a known SPI that were changed or trimmed on the way.";
    DropReplay "drop_replay" "Authentic packets that were seen before, or are too old to tell.";
    DropUnconfirmed "drop_unconfirmed" "Authentic packets whose sender did not confirm them for their addresses.";
    DropPspLimit "drop_psp_limit" "PSP packets that found no memory, or no room to wait.";
    DropTenant "drop_tenant" "PSP packets from another tenant than their address's or their queue pair's.";
    TxNoKey "tx_no_key" "Packets not sent because encryption is on and their key is not loaded.";
    TxNotCovered "tx_not_covered" "Packets not sent because PSP cannot carry their protocol or encapsulation.";
    TxTenant "tx_tenant" "Packets not sent because they would leave their tenant.";
    PspChallenges "psp_challenges" "Challenges sent to the senders of unknown streams.";
}

impl Counter {
    /// How many of the first counters are a port's. `rdma statistic` has room for no more, so the
    /// rest are the device's.
    pub const ON_PORT: usize = Self::RttOver64ms as usize + 1;

    /// The bucket of the round-trip histogram (4.5.1) for a time in nanoseconds.
    #[inline]
    pub(crate) fn for_rtt(rtt: u64) -> Self {
        match rtt {
            ..16_000 => Self::RttUnder16us,
            16_000..64_000 => Self::RttUnder64us,
            64_000..256_000 => Self::RttUnder256us,
            256_000..1_000_000 => Self::RttUnder1ms,
            1_000_000..4_000_000 => Self::RttUnder4ms,
            4_000_000..16_000_000 => Self::RttUnder16ms,
            16_000_000..64_000_000 => Self::RttUnder64ms,
            _ => Self::RttOver64ms,
        }
    }
}
