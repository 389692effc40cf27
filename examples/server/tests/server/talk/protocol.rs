//! What one client may send, and who may call.

use std::fs;
use std::io::Write;

use ggml_models::moshi::{MoshiOptions, Voice};
use ggml_test_support::moshi::{ROLE, voice};
use serde_json::json;

use super::*;

#[test]
fn each_parameter_reaches_the_model_and_any_split_of_the_stream_is_heard() {
    let (moshi, pieces) = (load(Model::Moshi, ggml_test_support::device()), speech(1, 30));
    let (server, mut options) = (serve(&moshi, &patient(1)), CallOptions::default());
    (options.text_temperature, options.text_topk, options.text_seed) = (1.5, 7, Some(11));
    (options.audio_temperature, options.audio_topk, options.audio_seed) = (0.5, 9, Some(12));
    (options.pad_mult, options.repetition_penalty, options.repetition_penalty_context) = (3.0, 4.0, 5);
    let mut caller = server.client.dial(
        "worker_auth_id=x&email=a%40b.test&text_temperature=1.5&text_topk=7&text_seed=11&audio_temperature=0.5&audio_topk=9\
         &audio_seed=12&pad_mult=3&repetition_penalty=4&repetition_penalty_context=5&seed=-1&text_prompt=&max_steps=25",
    );
    for noise in
        [Message::text("hello"), Message::binary(vec![]), Message::binary(vec![3, 0]), Message::Ping("".into())]
    {
        caller.socket.send(noise).unwrap();
    }
    caller.say(&pieces.concat().chunks(333).collect::<Vec<_>>()).ends(1000, "");
    assert!(
        Said { audio: caller.audio, text: caller.text } == alone(&moshi, &options, &pieces[..25])
            && caller.error.is_none()
    );
}

#[test]
fn a_parameter_that_is_left_out_is_the_model_s() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(Model::Moshi, folder.path());
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["lm_gen_config"] = json!({"temp_text": 2.0, "top_k_text": 90, "temp": 0.3, "top_k": 4});
    fs::write(path, config.to_string()).unwrap();
    let stating = Moshi::load(folder.path(), &LoadOptions::default().on(ggml_test_support::device()).into()).unwrap();
    let server = serve(&stating, &patient(1));

    let mut options = CallOptions::default();
    (options.text_temperature, options.text_topk, options.text_seed) = (2.0, 90, Some(11));
    (options.audio_temperature, options.audio_topk, options.audio_seed) = (0.3, 250, Some(12));
    let pieces = speech(1, 12);
    let said = server.client.dial("text_seed=11&audio_seed=12&audio_topk=250").talk(&pieces).hang_up();
    assert!(said == alone(&load(Model::Moshi, ggml_test_support::device()), &options, &pieces));
}

#[test]
fn bad_input_ends_that_call_only() {
    // On a GPU, the room for a second call changes the rounding.
    let (moshi, pieces) = (load(Model::Moshi, Device::cpu().unwrap().with_threads(1)), speech(1, 12));
    let server = serve(&moshi, &patient(2));
    let (client, mut damaged) = (server.client, pieces[2].clone());
    let mut bystander = client.dial(GREEDY);
    bystander.talk(&pieces[..6]);

    damaged[60] ^= 1;
    client.dial("").talk(&pieces[..2]).say(&[damaged]).ends(1008, "checksum");
    client.dial("").say(&[b"RIFF"]).ends(1008, "OggS");
    client.dial("").say(&pieces[1..2]).ends(1008, "Ogg page");
    client.dial("").say(&[vec![0; 1 << 20]]).ends(1009, "the limit is 1048576 bytes");
    client.dial("").say(&[vec![0; 15 << 20]]).ends(1009, "too large");
    let mut unmasked = client.dial("").greeted();
    unmasked.socket.get_mut().write_all(&[0x82, 1, 1]).unwrap();
    unmasked.ends(1008, "unmasked");
    for (query, cause) in [
        ("text_topk=-1", "`text_topk` must be a whole number, 0 or more, not \"-1\""),
        ("audio_temperature=NaN", "`audio_temperature` must be a finite number, 0 or more"),
        ("max_steps=0", "`max_steps`"),
        ("text_prompt=Hello", "PersonaPlex does"),
        ("voice_prompt=NATF0.pt", "no --voice-prompts"),
    ] {
        client.dial(query).ends(1008, cause);
    }
    client.get("/api/chat").fails(400, &["websocket"]);
    assert!(bystander.talk(&pieces[6..]).hang_up() == alone(&moshi, &CallOptions::greedy(), &pieces));
}

#[test]
fn a_voice_prompt_is_a_name_from_the_list_and_never_a_path() {
    let (moshi, pieces) = (load(Model::PersonaPlex, ggml_test_support::device()), speech(1, 8));
    let (folder, mut talk) = (tempfile::tempdir().unwrap(), patient(1));
    let (listed, unlisted) = (folder.path().join("voices"), folder.path().join("secret.pt"));
    let clip = Encoder::whole(Format::Wav, 16_000, &ggml_test_support::seeded::uniform(2, "clip", 16_000)).unwrap();
    fs::create_dir(&listed).unwrap();
    fs::write(listed.join("mine.wav"), clip).unwrap();
    fs::write(listed.join("notes.txt"), "not a voice").unwrap();
    [&listed.join("NATF0.pt"), &unlisted].iter().for_each(|path| _ = fs::copy(voice(), path).unwrap());
    talk.voice_prompts = vec![listed.clone()];
    let server = serve(&moshi, &talk);
    let info = server.client.get("/api/info").json();
    assert_eq!((&info["voice_prompts"], &info["takes_prompts"]), (&json!(["NATF0.pt", "mine.wav"]), &json!(true)));

    let dial = |name: &str| {
        let mut query = form_urlencoded::Serializer::new(GREEDY.to_owned());
        server.client.dial(&query.extend_pairs([("text_prompt", ROLE), ("voice_prompt", name)]).finish())
    };
    let mut options = CallOptions::greedy();
    (options.text_prompt, options.voice_prompt) = (ROLE.into(), Some(Voice::load(voice()).unwrap()));
    let expected = alone(&moshi, &options, &pieces);
    assert!(["NATF0.pt", "NATF0"].iter().all(|name| dial(name).talk(&pieces).hang_up() == expected));
    assert!(dial("mine").talk(&pieces).hang_up() != expected);
    fs::copy(voice(), listed.join("later.pt")).unwrap();
    for name in ["../secret.pt", unlisted.to_str().unwrap(), "./NATF0.pt", "later.pt", "notes.txt"] {
        dial(name).ends(1008, "`voice_prompt` must be one of NATF0.pt, mine.wav, not");
    }
    server.client.dial(&format!("text_prompt={}", "word+".repeat(400))).ends(1008, "remembers only 249");

    write_folder(Model::PersonaPlex, folder.path());
    let mut delayed = MoshiOptions::from(LoadOptions::default().on(ggml_test_support::device()));
    delayed.acoustic_delay = Some(2);
    let unfit = Server::new(ServerOptions::default()).unwrap().with_moshi(
        "tiny",
        Moshi::load(folder.path(), &delayed).unwrap(),
        &talk,
    );
    assert!(format!("{:#}", unfit.err().unwrap()).contains("cannot offer the voice NATF0.pt: the voice is for"));
}

#[test]
fn the_key_and_the_origin_rules_cover_calls() {
    let mut options = ServerOptions::default();
    (options.api_key, options.allowed_origins) = (Some("s:e?c>ret".into()), vec!["https://friend.test".into()]);
    let moshi = load(Model::Moshi, ggml_test_support::device());
    let server = Running::new(Server::new(options).unwrap().with_moshi("tiny", moshi, &patient(1)).unwrap());
    let dial = |headers: &[_]| server.client.try_dial("", headers).map(|caller| drop(caller.greeted().hang_up()));
    let (key, own) = (("authorization", "Bearer s:e?c>ret"), format!("http://{}", server.client.0));
    // Base64 of `user:s:e?c>ret`, and of the key alone.
    let password = ("authorization", "Basic dXNlcjpzOmU/Yz5yZXQ=");
    let subprotocol = ("sec-websocket-protocol", "moshi, key.czplP2M-cmV0");
    for headers in
        [&[key][..], &[password], &[subprotocol], &[key, ("origin", &own)], &[key, ("origin", "https://friend.test")]]
    {
        assert_eq!(dial(headers), Ok(()), "{headers:?}");
    }
    for wrong in [("x-other", ""), ("authorization", "Basic dXNlcjpz"), ("sec-websocket-protocol", "moshi, key.czpl")] {
        assert_eq!(dial(&[wrong]), Err(401));
    }
    assert_eq!(dial(&[key, ("origin", "https://other.test")]), Err(403));
    server.client.send("GET", "/api/info", &[password], "").unwrap().fails(401, &["API key"]);
}
