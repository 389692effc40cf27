//! Cancelling from another thread, in the middle of a call.

use std::thread;
use std::time::Duration;

use super::*;

fn request_from_another_thread(cancel: &Owned<gm_cancel>) {
    thread::scope(|scope| drop(scope.spawn(|| ok(unsafe { gm_cancel_request(cancel.get()) }))));
}

/// A progress callback that counts its calls, and has the flag raised during the third.
fn at_third_report(cancel: &Owned<gm_cancel>, reports: &Cell<u32>) -> impl Fn(gm_stage, u64, u64) {
    move |_, _, _| {
        reports.update(|count| count + 1);
        if reports.get() == 3 {
            request_from_another_thread(cancel);
        }
    }
}

#[test]
fn a_load_ends_at_the_next_tensor() {
    for (model, speaks) in [(Model::piper(), true), (Model::dia(), true), (Model::llama(), false)] {
        let (cancel, reports, device) = (new_cancel(), Cell::new(0), cpu());
        let report = at_third_report(&cancel, &reports);
        let (progress, progress_data) = callback(&report);
        let options = gm_load_options { cancel: cancel.0, progress, progress_data, ..model.options(&device) };
        let status = match speaks {
            true => unsafe { gm_tts_load(model.path.as_ptr(), &options, &mut null_mut()) },
            false => unsafe { gm_llm_load(model.path.as_ptr(), &options, &mut null_mut()) },
        };
        fails(status, GM_ERROR_CANCELLED, "cancelled");
        assert_eq!(reports.get(), 3);
    }
}

#[test]
fn speech_ends_at_the_next_step() {
    let text = c"[S1] One. Two. Three. Four. Five.";
    for (model, how) in [(Model::piper(), gm_speech_rest as Pull), (Model::dia(), gm_speech_next)] {
        let (cancel, reports, tts) = (new_cancel(), Cell::new(0), model.tts());
        let report = at_third_report(&cancel, &reports);
        let (progress, progress_data) = callback(&report);
        let options = gm_speech_options { cancel: cancel.0, progress, progress_data, ..blank() };
        let speech = new_speech(&tts, text, &options);
        assert_eq!([pull(how, &speech), pull(how, &speech)], [Err(GM_ERROR_CANCELLED), Err(GM_ERROR_CANCELLED)]);
        assert_eq!(reports.get(), 3);
        assert_eq!(unsafe { gm_speech_new(tts.0, text.as_ptr(), &options, &mut null_mut()) }, GM_ERROR_CANCELLED);
        assert!(pull(gm_speech_next, &new_speech(&tts, text, &gm_speech_options { seed: uint(1), ..blank() })).is_ok());
    }
}

#[test]
fn a_reply_is_kept_as_far_as_it_came() {
    let (llm, cancel) = (Model::llama().llm(), new_cancel());
    let (chat, restored) = (new_chat(&llm, null()), new_chat(&llm, null()));
    send(&chat, c"Hi", &gm_reply_options { cancel: cancel.0, ..greedy(99) });
    let text: String = (0..5).map(|_| next_token(&chat).unwrap().1).collect();
    request_from_another_thread(&cancel);
    drop(cancel);
    assert_eq!([next_token(&chat), next_token(&chat)], [Err(GM_ERROR_CANCELLED), Err(GM_ERROR_CANCELLED)]);
    let (reasoning, reason) = (String::new(), GM_FINISH_CANCELLED);
    assert_eq!(finish(&chat), Whole { text: text.clone(), reasoning, tokens: 5, reason });

    ok(unsafe { gm_chat_add(restored.0, GM_ROLE_USER, c"Hi".as_ptr()) });
    ok(unsafe { gm_chat_add(restored.0, GM_ROLE_ASSISTANT, CString::new(text).unwrap().as_ptr()) });
    send(&chat, c"Go on", &greedy(12));
    send(&restored, c"Go on", &greedy(12));
    assert_eq!(finish(&chat), finish(&restored));
}

#[test]
fn a_long_prompt_ends_before_its_first_token() {
    let (llm, cancel) = (Model::llama().llm(), new_cancel());
    let (chat, fresh) = (new_chat(&llm, &gm_chat_options { context: 65536, ..blank() }), new_chat(&llm, null()));
    // Many seconds of work, if it is not cancelled.
    send(
        &chat,
        &CString::new("many words ".repeat(5900)).unwrap(),
        &gm_reply_options { cancel: cancel.0, ..greedy(1) },
    );
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100));
            ok(unsafe { gm_cancel_request(cancel.get()) });
        });
        assert_eq!(next_token(&chat), Err(GM_ERROR_CANCELLED));
    });
    send(&chat, c"Hi", &greedy(12));
    send(&fresh, c"Hi", &greedy(12));
    assert_eq!(finish(&chat), finish(&fresh));
}
