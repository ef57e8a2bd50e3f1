// SPDX-License-Identifier: GPL-2.0

//! The invariants of a MetaRoCE connection's windows (6.1.1) and of the memory that it holds.

use metaroce_transport::Counter;

use crate::endpoint::Endpoint;

/// Checks an endpoint between two calls. In the last, it sent new data on the flows in `used`.
pub fn check_windows(endpoint: &Endpoint, used: &[u16]) {
    if endpoint.is_roce() {
        return;
    }
    let (status, settings) = (endpoint.status(), &endpoint.config().settings);
    // Refused packets count as in flight until they are resent, and the one that the peer waits for
    // may overtake them.
    let refusals = [
        Counter::HrnrReceived,
        Counter::BrnrBitsReceived,
        Counter::NakFlowReceived,
    ];
    // So do lost packets whose retransmission waits for a page.
    let is_exempt =
        refusals.iter().any(|it| endpoint.counter(*it) > 0) || endpoint.page_faults() > 0;
    let (mut windows, mut in_flight) = (0, 0);
    for flow in endpoint.flows() {
        windows += flow.window;
        in_flight += flow.in_flight;
        assert!(flow.window <= settings.fwnd_max, "too wide: {flow:?}");
        assert!(
            flow.in_flight <= flow.window || !used.contains(&flow.flow) || is_exempt,
            "sent beyond the window: {flow:?}"
        );
    }
    assert_eq!(status.window, windows, "QWND is not the sum of the FWNDs");
    assert_eq!(
        status.in_flight, in_flight,
        "packets in flight are miscounted"
    );
    // Beside the limit, each tag may keep one packet until it knows the peer's MTU.
    let limit = status.held as usize + endpoint.tags();
    assert!(endpoint.held() <= limit, "held packets are miscounted");
    assert!(status.held <= settings.hold_packets, "too much is held");
}
