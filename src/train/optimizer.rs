//! AdamW with gradient clipping. tch's own cannot save its state.

use tch::{Kind, Tensor};

use crate::nn::tensor_file::Tensors;

const BETAS: (f64, f64) = (0.9, 0.99);
const EPSILON: f64 = 1e-8;
const MAX_GRADIENT_NORM: f64 = 1.0;

struct Slot {
    name: String,
    parameter: Tensor,
    mean: Tensor,
    square: Tensor,
}

pub struct AdamW {
    slots: Vec<Slot>,
    weight_decay: f64,
}

impl AdamW {
    /// `moments` is an earlier [`Self::moments`], or empty.
    pub fn new(parameters: Tensors, mut moments: Tensors, weight_decay: f64) -> Self {
        let slot = |(name, parameter): (String, Tensor)| {
            let mut moment = |kind: &str| match moments.remove(&format!("{kind}.{name}")) {
                Some(saved) => saved.to_device(parameter.device()),
                None => parameter.zeros_like(),
            };
            Slot { mean: moment("mean"), square: moment("square"), name, parameter }
        };
        Self { slots: parameters.into_iter().map(slot).collect(), weight_decay }
    }

    pub fn moments(&self) -> Tensors {
        let both = |slot: &Slot| {
            [("mean", &slot.mean), ("square", &slot.square)]
                .map(|(kind, moment)| (format!("{kind}.{}", slot.name), moment.shallow_clone()))
        };
        self.slots.iter().flat_map(both).collect()
    }

    /// Applies the gradients and clears them. `step` counts from 1.
    pub fn step(&mut self, step: u64, rate: f64) {
        let _no_gradients = tch::no_grad_guard();
        // A parameter that this process has not used yet has no gradient, but may have momentum from before a restart.
        let gradient = |parameter: &Tensor| {
            Some(parameter.grad()).filter(Tensor::defined).unwrap_or_else(|| parameter.zeros_like())
        };
        let slots: Vec<(Tensor, &mut Slot)> =
            self.slots.iter_mut().map(|slot| (gradient(&slot.parameter), slot)).collect();
        let norms: Vec<Tensor> = slots.iter().map(|(gradient, _)| gradient.norm()).collect();
        let norm = Tensor::stack(&norms, 0).square().sum(Kind::Float).sqrt().double_value(&[]);
        let clip = (MAX_GRADIENT_NORM / norm).min(1.0);
        let (mean_bias, square_bias) = (1.0 - BETAS.0.powf(step as f64), (1.0 - BETAS.1.powf(step as f64)).sqrt());
        for (mut gradient, slot) in slots {
            // The gradient's memory serves as scratch space, so a step allocates nothing.
            gradient *= clip;
            let _ = slot.mean.lerp_(&gradient, 1.0 - BETAS.0);
            let _ = slot.square.lerp_(&gradient.square_(), 1.0 - BETAS.1);
            let mut divisor = slot.square.sqrt_out(&gradient);
            divisor += EPSILON * square_bias;
            divisor *= -mean_bias / (rate.max(1e-12) * square_bias);
            if self.weight_decay > 0.0 && slot.parameter.dim() > 1 {
                slot.parameter *= 1.0 - rate * self.weight_decay;
            }
            let _ = slot.parameter.addcdiv_(&slot.mean, &divisor);
            let _ = gradient.zero_();
        }
    }
}

#[cfg(test)]
mod tests {
    use tch::{
        Device,
        nn::{self, OptimizerConfig},
    };

    use super::*;

    #[test]
    fn it_follows_libtorchs_adamw_across_a_save() {
        let start = Tensor::from_slice(&[1.0f32, -2.0, 0.5, 3.0]).view([2, 2]);
        let loss = |weight: &Tensor| (weight.sin() * weight).square().sum(Kind::Float);
        let store = nn::VarStore::new(Device::Cpu);
        let theirs = store.root().var_copy("weight", &start);
        let config = nn::AdamW { beta1: BETAS.0, beta2: BETAS.1, wd: 0.1, eps: EPSILON, amsgrad: false };
        let mut reference = config.build(&store, 0.05).unwrap();

        let (ours, mut moments) = (start.copy().set_requires_grad(true), Tensors::new());
        for step in 1..=10 {
            reference.backward_step_clip_norm(&loss(&theirs), MAX_GRADIENT_NORM);
            let mut optimizer = AdamW::new(Tensors::from([("weight".into(), ours.shallow_clone())]), moments, 0.1);
            loss(&ours).backward();
            optimizer.step(step, 0.05);
            moments = optimizer.moments();
        }
        crate::testing::assert_close(&ours, &theirs, 1e-5);
    }
}
