// The strict test device, which the `strict-device` feature builds.
#pragma once
