//! Finding turns in audio, and speaking over the answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_serve::ServerOptions;
use serde_json::{Value, json};

use super::{AUDIO, TRANSCRIBED, With, serve, silence, speech};

const STARTED: &str = "input_audio_buffer.speech_started";
const STOPPED: &str = "input_audio_buffer.speech_stopped";

fn unanswered() -> Value {
    json!({"type": "server_vad", "silence_duration_ms": 700, "prefix_padding_ms": 100, "create_response": false})
}

#[test]
fn turns_end_at_long_pauses_however_the_audio_is_divided() {
    let server = serve(ServerOptions::default(), With::Whisper);
    let audio = [silence(1000), speech(), silence(400), speech(), silence(2000), speech(), silence(1000)].concat();
    let times = [audio.len(), 641].map(|piece| {
        let mut caller = server.client.converse(unanswered());
        audio.chunks(piece).for_each(|piece| _ = caller.append(piece));
        let heard = [caller.until(TRANSCRIBED), caller.until(TRANSCRIBED)];
        caller.update(json!({}));
        assert!(caller.all("response.created").is_empty());
        let turns = caller.all(STARTED).into_iter().zip(caller.all(STOPPED)).zip(heard);
        let times = turns.flat_map(|((started, stopped), heard)| {
            assert!(started["item_id"] == stopped["item_id"] && started["item_id"] == heard["item_id"]);
            [started["audio_start_ms"].as_i64().unwrap(), stopped["audio_end_ms"].as_i64().unwrap()]
        });
        times.collect::<Vec<_>>()
    });
    for times in times {
        let is_near = |(time, expected): (&i64, i64)| (time - expected).abs() <= 100;
        assert!(times.len() == 4 && times.iter().zip([900, 5000, 6200, 8450]).all(is_near), "{times:?}");
    }
}

#[test]
fn a_turn_is_recognised_at_its_first_pause_and_not_again() {
    let server = serve(ServerOptions::default(), With::Whisper);
    let (client, recognised) = (server.client, r#"jobs_finished_total{task="transcribe"}"#);
    let mut caller = client.converse(unanswered());
    caller.append(&[speech(), silence(200)].concat());
    client.await_metric(recognised, 1.0);
    // The language model has read the instructions meanwhile.
    client.await_metric(r#"jobs_finished_total{task="chat"}"#, 1.0);
    caller.update(json!({}));
    assert!(caller.all(STOPPED).is_empty());
    caller.append(&silence(600)).until(TRANSCRIBED);
    assert_eq!(client.metric(recognised), 1.0);

    // If the speech goes on, what was recognised is out of date.
    caller.append(&[speech(), silence(200)].concat());
    client.await_metric(recognised, 2.0);
    caller.append(&[speech(), silence(800)].concat()).until(TRANSCRIBED);
    assert_eq!(client.metric(recognised), 3.0);
}

#[test]
fn without_detection_the_client_commits_and_the_buffer_has_a_limit() {
    let server = serve(ServerOptions::default(), With::Whisper);
    let mut caller = server.client.converse(Value::Null);
    caller.append(&speech()).send("input_audio_buffer.clear", json!({})).until("input_audio_buffer.cleared");
    caller.append(&speech()).append(&silence(299_000)).fails("longer than 300s");
    caller.send("input_audio_buffer.append", json!({"audio": "!"})).fails("base64");
    let response = caller.send("input_audio_buffer.commit", json!({})).respond(Value::Null);
    let heard = caller.all(TRANSCRIBED)[0].clone();
    assert_eq!(heard["usage"]["seconds"], speech().len() as f64 / 32_000.0);
    let prompt = format!("^system\nBe.$\n^user\n{}$\n^assistant\n", heard["transcript"].as_str().unwrap());
    assert_eq!(response["usage"]["input_tokens"], prompt.len());
    assert!(caller.all(STARTED).is_empty());

    let part = json!({"type": "input_audio", "audio": BASE64_STANDARD.encode(speech())});
    caller.send("conversation.item.create", json!({"item": {"type": "message", "role": "user", "content": [part]}}));
    assert_eq!(caller.until(TRANSCRIBED)["transcript"], heard["transcript"]);
}

#[test]
fn speech_cuts_off_an_answer_that_is_still_playing_unless_told_not_to() {
    let server = serve(ServerOptions::default(), With::Speech(120));
    for interrupts in [true, false] {
        let detection = json!({"type": "server_vad", "create_response": false, "interrupt_response": interrupts});
        let mut caller = server.client.converse(detection);
        let said = caller.write("Go.").respond(json!({"max_output_tokens": 4}))["output"][0].take();
        let bytes = |event: &&Value| BASE64_STANDARD.decode(event["delta"].as_str().unwrap()).unwrap();
        assert!(caller.all(AUDIO).iter().flat_map(bytes).eq([0, 0x20].repeat(120 * 24_000)));

        caller.append(&[silence(100_000), speech(), silence(600)].concat()).until(TRANSCRIBED);
        let cuts = caller.all("conversation.item.truncated");
        assert_eq!(cuts.len(), usize::from(interrupts));
        assert!(cuts.iter().all(|cut| (100_000..100_400).contains(&cut["audio_end_ms"].as_i64().unwrap())), "{cuts:?}");

        for (heard, kept) in [(0, ""), (500_000, said["content"][0]["transcript"].as_str().unwrap().trim_end())] {
            caller.send("conversation.item.truncate", json!({"item_id": said["id"], "audio_end_ms": heard}));
            caller.send("conversation.item.retrieve", json!({"item_id": said["id"]}));
            assert_eq!(caller.until("conversation.item.retrieved")["item"]["content"][0]["transcript"], kept);
        }
    }
}

#[test]
fn an_answer_goes_on_after_an_interruption_that_leaves_no_words() {
    let server = serve(ServerOptions::default(), With::Speech(120));
    let mut caller = server.client.converse(json!({"type": "server_vad"}));
    caller.write("Go.").respond(Value::Null);
    caller.append(&speech()).until("conversation.item.truncated");
    let again = caller.send("input_audio_buffer.clear", json!({})).until("response.done");
    assert_eq!(again["response"]["usage"]["input_tokens"], "^system\nBe.$\n^user\nGo.$\n^assistant\n".len());
}

#[test]
fn a_reply_is_spoken_in_pieces_unless_each_would_get_another_voice() {
    let [in_pieces, whole] = [With::Speech(1), With::RandomVoices].map(|others| {
        let server = serve(ServerOptions::default(), others);
        let mut caller = server.client.converse(Value::Null);
        caller.write("Go.").respond(json!({"max_output_tokens": 400}));
        let deltas = caller.all("response.output_audio_transcript.delta");
        deltas.iter().map(|event| event["delta"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    });
    assert!(in_pieces.len() > 1 && whole == [in_pieces.concat()], "{in_pieces:?}, {whole:?}");
}

#[test]
fn a_speech_model_that_fails_costs_one_response() {
    let server = serve(ServerOptions::default(), With::Speech(0));
    let mut caller = server.client.converse(Value::Null);
    let failed = caller.write("Go.").respond(Value::Null);
    assert_eq!(failed["status_details"]["error"]["message"], "the voice is hoarse");
    assert_eq!(caller.respond(json!({"output_modalities": ["text"]}))["status"], "incomplete");
}
