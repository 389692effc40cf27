//! A two-layer network that computes XOR, for any number of rows up to 64.
use ggml_rs::{Device, HostTensor, Matrix, Result, Session, Weight};

fn main() -> Result<()> {
    let device = Device::best()?;
    let hidden = Matrix::new(&device, HostTensor::from_f32("hidden", [2, 2], &[1.0, 1.0, 1.0, 1.0])?)?;
    let bias = Weight::new(&device, HostTensor::from_f32("bias", [2], &[0.0, -1.0])?)?;
    let head = Matrix::new(&device, HostTensor::from_f32("head", [1, 2], &[1.0, -2.0])?)?;

    // The plan checks every shape and reserves memory for 64 rows, once.
    let mut session = Session::new(&device)?;
    let mut plan = session.plan(64, move |g, rows| {
        let (input, x) = g.input([rows, 2]);
        let y = (x.linear(&hidden) + &bias).relu().linear(&head);
        (input, y.output())
    })?;

    let pairs = [0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0];
    let out = plan.run(&mut session, 4, |feed, &(input, _)| feed.set(input, &pairs))?;
    let xor = out.get(out.io.1)?;
    assert_eq!(xor, [0.0, 1.0, 1.0, 0.0]);
    println!("XOR on {device}: {xor:?}");

    // A mistake is an error that names the op, its operands and this line.
    let mistake = session.plan((), |g, ()| (g.input([4, 2]).1 + g.input([3]).1).output());
    println!("{}", mistake.unwrap_err());
    println!("{:?}", plan.stats());
    Ok(())
}
