//! Devices, loading and the log.

use std::cell::RefCell;

use super::*;

#[test]
fn devices_are_those_of_the_rust_api() {
    let (all, mut count) = (Device::all().unwrap(), 0);
    ok(unsafe { gm_device_count(&mut count) });
    assert_eq!(count, all.len());
    for (index, expected) in all.iter().enumerate() {
        let device = Owned::new(gm_device_free, |out| unsafe { gm_device_at(index, out) });
        let mut info: gm_device_info = blank();
        ok(unsafe { gm_device_describe(device.0, &mut info) });
        let words = [expected.name(), expected.description(), &expected.kind().to_string()];
        assert_eq!([info.name, info.description, info.kind].map(string), words);
        assert_eq!(info.memory_total, expected.memory().unwrap().total);
        assert!(info.memory_available > 0);
        drop(Owned::new(gm_device_free, |out| unsafe { gm_device_open(info.name, out) }));
    }
    fails(unsafe { gm_device_open(c"abacus".as_ptr(), &mut null_mut()) }, GM_ERROR_DEVICE, "no abacus device");
}

#[test]
fn options_reach_the_loader() {
    let (llama, device, reports) = (Model::llama(), cpu(), RefCell::new(Vec::new()));
    let record = |stage, done, total| reports.borrow_mut().push((stage, done, total));
    let (progress, progress_data) = callback(&record);
    let options = gm_load_options { quantize: c"q4_0".as_ptr(), progress, progress_data, ..llama.options(&device) };
    let llm = Owned::new(gm_llm_free, |out| unsafe { gm_llm_load(llama.path.as_ptr(), &options, out) });

    let bytes = llm::weights("llama").values().map(|tensor| tensor.bytes().len() as u64).sum();
    assert!(reports.borrow().len() > 10 && reports.borrow().is_sorted());
    assert_eq!(reports.borrow().last(), Some(&(GM_STAGE_LOAD, bytes, bytes)));
    assert_eq!(unsafe { &*llm.0 }.model.device().threads(), 1);
    let mut info: gm_llm_info = blank();
    ok(unsafe { gm_llm_describe(llm.0, &mut info) });
    assert_eq!((string(info.architecture), info.trained_context, info.default_context), ("llama".into(), 2048, 2048));

    let chat = new_chat(&llm, null());
    send(&chat, c"Hello there", &greedy(40));
    let [plain, quantised] = [None, Some(crate::DType::Q4_0)].map(|dtype| {
        let llm = crate::load_llm(llama.name(), &rust_options().load.quantized(dtype)).unwrap();
        let mut chat = llm.chat(&Default::default()).unwrap();
        chat.options = crate::llm::ReplyOptions::greedy().max_tokens(40);
        chat.send("Hello there").unwrap().finish().unwrap().text
    });
    assert_ne!(plain, quantised);
    assert_eq!(finish(&chat).text, quantised);
}

#[test]
fn each_kind_of_failure_has_its_status() {
    let llama = Model::llama();
    let load = |path: &CStr| unsafe { gm_tts_load(path.as_ptr(), null(), &mut null_mut()) };
    fails(load(&c_path(&llama.folder.path().join("absent.onnx"))), GM_ERROR_IO, "absent.onnx");
    fails(load(&llama.path), GM_ERROR_MODEL, "not a speech model");
    let huge = gm_chat_options { context: 1 << 31, ..blank() };
    fails(unsafe { gm_chat_new(llama.llm().0, &huge, &mut null_mut()) }, GM_ERROR_MEMORY, "KV cache");
    assert_eq!(string(gm_default_voice()), crate::DEFAULT_VOICE);
}

#[test]
fn the_log_callback_gets_messages_up_to_its_level() {
    type Log = Mutex<Vec<(gm_log_level, gm_status)>>;
    unsafe extern "C" fn record(data: *mut c_void, level: gm_log_level, message: *const c_char) {
        if string(message).starts_with("a context of 2099 is past") {
            unsafe { (*data.cast::<Log>()).lock().unwrap().push((level, gm_device_count(&mut 0))) };
        }
    }
    let (_only, llm) = (LOG.lock(), Model::llama().llm());
    let logged = |level, callback| {
        let log = Log::default();
        ok(unsafe { gm_log_set(level, callback, (&raw const log).cast_mut().cast()) });
        drop(new_chat(&llm, &gm_chat_options { context: 2099, ..blank() }));
        ok(unsafe { gm_log_set(0, None, null_mut()) });
        log.into_inner().unwrap()
    };
    assert_eq!(logged(GM_LOG_ERROR, Some(record)), []);
    assert_eq!(logged(GM_LOG_WARN, Some(record)), [(GM_LOG_WARN, GM_ERROR_STATE)]);
    assert_eq!(logged(GM_LOG_DEBUG, Some(record)), [(GM_LOG_WARN, GM_ERROR_STATE)]);
    assert_eq!(logged(GM_LOG_DEBUG, None), []);
}
