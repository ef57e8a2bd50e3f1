// SPDX-License-Identifier: GPL-2.0

//! Finding the end of a send whose sender omits Send Last (8.8.3).

use metaroce_sim::endpoint::{request, Event, Local, Setup};
use metaroce_sim::experiments::with;
use metaroce_sim::script::Script;
use metaroce_transport::{Operation, Settings, Trailer};

#[test]
fn an_uncertain_end_is_believed_once_a_later_send_shows_the_style() {
    let setup = Setup::new(Settings::DEFAULT);
    let mut omitting = setup.peer();
    omitting.config.settings = with(&Settings::DEFAULT, "send_last=off");
    let (mut sender, mut receiver) = (Script::plain(&omitting), Script::plain(&setup));
    // The first could be a full packet of a peer with a smaller MTU.
    for (id, length) in [(0, 512), (1, 3)] {
        let (now, buffer) = (receiver.now, Local::new(id, 8192));
        receiver.endpoint.post_receive(now, 0, buffer, false);
        let sent = sender.post(0, request(Operation::Send(Trailer::None), length));
        receiver.receive(sent[0].arrived());
    }
    receiver.expire();
    let lengths = receiver.events.iter().filter_map(|event| match event {
        Event::ReceiveDone(_, _, outcome) => Some(outcome.map(|arrival| arrival.length)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(lengths), [Ok(512), Ok(3)]);
}
